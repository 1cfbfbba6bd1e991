//! GitHub releases, resolved through download links and the feed before the rate-limited API.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;

use super::memo::Memo;
use super::{Asset, Listing, Tag, api, listing};
use crate::error::{Cause, Error, Problem, Result};
use crate::fetch::{Client, FetchError, Location, Url, join, service_address};
use crate::manifests::publishers::{Index, Publisher};

const PAGE_SIZE: usize = 100;
/// GitHub lists no more releases than this, and refuses a page beyond them.
const MOST_LISTED: usize = 1000;

/// Releases, newest first, and whether there may be more.
type Page = (Vec<(Tag, api::Release)>, bool);

/// Answers are kept for the run, so that each rung of the ladder does not ask again.
pub struct GitHub {
    web: Url,
    api: Url,
    latest: Memo<String, Result<Option<Tag>, FetchError>>,
    recent: Memo<String, Result<Vec<Tag>, FetchError>>,
    described: Memo<(String, String), Result<Option<api::Release>, FetchError>>,
    listings: Memo<(String, Tag), Listing>,
    pages: Memo<(String, usize), Result<Page, FetchError>>,
    /// A tag as its publisher writes it, which GitHub's addresses need.
    spellings: RefCell<HashMap<(String, Tag), String>>,
}

impl GitHub {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            web: service_address("GFXUP_GITHUB_URL", "https://github.com")?,
            api: service_address("GFXUP_GITHUB_API_URL", "https://api.github.com")?,
            latest: Memo::default(),
            recent: Memo::default(),
            described: Memo::default(),
            listings: Memo::default(),
            pages: Memo::default(),
            spellings: RefCell::default(),
        })
    }

    pub fn token(&self) -> Option<(Url, String)> {
        let tokens =
            ["GITHUB_TOKEN", "GH_TOKEN"].iter().filter_map(|name| Some(std::env::var(name).ok()?.trim().to_owned()));
        let mut usable = tokens.filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        Some((self.api.clone(), usable.next()?))
    }

    pub fn tag(&self, client: &Client, publisher: &Publisher, age: usize) -> Result<Option<Tag>, FetchError> {
        if publisher.tag.is_none() {
            // Some forks publish nothing but prereleases.
            let (releases, _) = self.page(client, publisher, 1)?;
            let has_stable = releases.iter().any(|(_, release)| !release.prerelease);
            return Ok(releases
                .into_iter()
                .filter(|(_, release)| release.prerelease != has_stable)
                .nth(age)
                .map(|(tag, _)| tag));
        }
        let latest = self.latest.get(publisher.name.clone(), || self.ask_latest(client, publisher))?;
        if age == 0 && latest.is_some() {
            return Ok(latest);
        }
        let recent = self.recent.get(publisher.name.clone(), || self.ask_recent(client, publisher))?;
        // Where every build is a prerelease, they are far ahead of the latest release and are all that there is.
        let is_older = |tag: &Tag| {
            latest
                .as_ref()
                .is_none_or(|latest| tag != latest && (publisher.pointer.is_some() || tag.number() <= latest.number()))
        };
        Ok(latest.iter().cloned().chain(recent.into_iter().filter(is_older)).nth(age))
    }

    pub fn assets(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> Listing {
        if own_tag(publisher, tag.as_str()).is_none() {
            return Ok([].into());
        }
        self.listings.get((publisher.name.clone(), tag.clone()), || self.ask_assets(client, publisher, tag))
    }

    /// A hundred releases for one request to the API. The first page is 1.
    pub fn page(&self, client: &Client, publisher: &Publisher, number: usize) -> Result<Page, FetchError> {
        self.pages.get((publisher.name.clone(), number), || {
            let mut url = join(&self.api, &format!("repos/{}/releases", publisher.repo));
            url.set_query(Some(&format!("per_page={PAGE_SIZE}&page={number}")));
            let mut releases: Vec<api::Release> = ask_api(client, url)?.unwrap_or_default();
            // A proxy may serve GitHub's default of 30.
            let has_more = [30, PAGE_SIZE].contains(&releases.len()) && number * releases.len() < MOST_LISTED;
            releases.retain(|release| !release.draft);
            releases.sort_by(|a, b| b.published_at.cmp(&a.published_at));
            let tagged: Vec<_> = releases
                .into_iter()
                .filter_map(|release| Some((own_tag(publisher, &release.tag_name)?, release)))
                .collect();
            for (tag, release) in &tagged {
                self.spellings.borrow_mut().insert((publisher.name.clone(), tag.clone()), release.tag_name.clone());
                let _ = self
                    .described
                    .get((publisher.name.clone(), release.tag_name.clone()), || Ok(Some(release.clone())));
            }
            Ok((tagged, has_more))
        })
    }

    /// The newest few, without the API.
    pub fn feed(&self, client: &Client, publisher: &Publisher) -> Vec<Tag> {
        let feed = client.document(&Location::Web(join(&self.web, &format!("{}/releases.atom", publisher.repo))));
        listing::feed_tags(&feed.unwrap_or_default()).iter().filter_map(|name| own_tag(publisher, name)).collect()
    }

    /// The release that holds the binaries of a version such as `v1.0.0`.
    pub fn pointed_at(&self, client: &Client, publisher: &Publisher, version: &str) -> Result<Option<Tag>, FetchError> {
        let Some(pointer) = &publisher.pointer else { return Ok(None) };
        let named = found(client.document(&self.download(publisher, version, pointer)))?;
        Ok(named.and_then(|bytes| own_tag(publisher, crate::text::decode(&bytes).trim())))
    }

    /// Where a proxy stands for GitHub, the same repository there.
    pub fn proxied(&self, url: &str) -> String {
        url.strip_prefix("https://github.com/").map_or(url.into(), |repo| join(&self.web, repo).into())
    }

    pub fn locate(&self, client: &Client, publisher: &Publisher, asset: &Asset) -> Location {
        self.download(publisher, &self.spell(client, publisher, &asset.tag), &asset.name)
    }

    pub fn commit(&self, client: &Client, publisher: &Publisher, asset: &Asset) -> Option<String> {
        let from_record = || {
            let name = publisher.provenance.as_ref()?.replace("{stem}", asset.name.rsplit_once('.')?.0);
            let record = client.document(&self.download(publisher, asset.tag.as_str(), &name)).ok()?;
            listing::commit(listing::json::<serde_json::Value>(&record).ok()?["build"]["upstream_sha"].as_str()?)
        };
        from_record().or_else(|| self.describe(client, publisher, &asset.tag).ok()??.commit(publisher.upstream_numbers))
    }

    fn ask_latest(&self, client: &Client, publisher: &Publisher) -> Result<Option<Tag>, FetchError> {
        let mut url = join(&self.web, &format!("{}/releases/latest", publisher.repo));
        // A renamed repository redirects first.
        for _ in 0..3 {
            let Some(next) = found(client.redirect(&url))?.flatten() else { break };
            url = next;
            let Some((_, name)) = url.path().split_once("/releases/tag/") else { continue };
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            return match own_tag(publisher, &name) {
                None => self.pointed_at(client, publisher, &name),
                tag => Ok(tag),
            };
        }
        Ok(None)
    }

    fn ask_recent(&self, client: &Client, publisher: &Publisher) -> Result<Vec<Tag>, FetchError> {
        // Where each commit is tagged, the feed is full of tags that are not built yet.
        let is_nightly = publisher.pointer.is_some();
        let mut tags = if is_nightly { Vec::new() } else { self.feed(client, publisher) };
        if tags.is_empty() {
            let counts = |release: &api::Release| (is_nightly || !release.prerelease) && !release.files().is_empty();
            let releases = self.page(client, publisher, 1)?.0.into_iter();
            tags.extend(releases.filter(|(_, release)| counts(release)).map(|(tag, _)| tag));
        }
        tags.sort_by_key(|tag| Reverse(tag.number()));
        tags.dedup();
        Ok(tags)
    }

    fn ask_assets(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> Listing {
        let fetch =
            |name: &str| found(client.document(&self.download(publisher, &self.spell(client, publisher, tag), name)));
        let from_api = || -> Result<_> {
            let release = self.describe(client, publisher, tag)?.filter(|release| !release.draft);
            Ok(release.map(|release| (release.files(), release.commit(publisher.upstream_numbers))).unwrap_or_default())
        };
        let (files, commit) = match &publisher.index {
            Index::Api => from_api()?,
            Index::Checksums { file } => match fetch(file)?.map(|bytes| listing::from_checksums(&bytes)) {
                Some(files) if !files.is_empty() => (files, None),
                _ => from_api()?,
            },
            Index::Manifest { hashes, manifest: name } => {
                let Some(hashes) = fetch(hashes)? else { return Ok([].into()) };
                let Some(manifest) = fetch(name)? else { return Ok([].into()) };
                listing::from_manifest(tag, &hashes, name, &manifest).map_err(|reason| {
                    Error::unsupplied(
                        Cause::NO_CHECKSUM,
                        Problem::UntrustedRelease {
                            publisher: publisher.name.clone(),
                            tag: tag.to_string(),
                            reason: reason.to_string(),
                        },
                    )
                })?
            }
        };
        Ok(listing::classify(publisher, tag, commit.as_deref(), files).into())
    }

    fn describe(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> Result<Option<api::Release>, FetchError> {
        let tag = self.spell(client, publisher, tag);
        let url = join(&self.api, &format!("repos/{}/releases/tags/{tag}", publisher.repo));
        self.described.get((publisher.name.clone(), tag), || ask_api(client, url))
    }

    fn spell(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> String {
        if publisher.tag.is_none() {
            let _ = self.page(client, publisher, 1);
        }
        self.spellings.borrow().get(&(publisher.name.clone(), tag.clone())).cloned().unwrap_or(tag.to_string())
    }

    fn download(&self, publisher: &Publisher, tag: &str, name: &str) -> Location {
        Location::Web(join(&self.web, &format!("{}/releases/download/{tag}/{name}", publisher.repo)))
    }
}

fn own_tag(publisher: &Publisher, name: &str) -> Option<Tag> {
    name.parse().ok().filter(|_| publisher.tag.as_ref().is_none_or(|pattern| pattern.matches(name)))
}

fn ask_api<T: serde::de::DeserializeOwned>(client: &Client, url: Url) -> Result<Option<T>, FetchError> {
    let location = Location::Web(url);
    let parsed = found(client.document(&location))?.map(|bytes| listing::json(&bytes)).transpose();
    parsed.map_err(|error| FetchError::Refused {
        place: location.to_string(),
        reason: format!("its answer is not GitHub's: {error}"),
    })
}

fn found<T>(result: Result<T, FetchError>) -> Result<Option<T>, FetchError> {
    match result {
        Err(FetchError::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}
