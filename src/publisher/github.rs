//! GitHub releases, resolved through download links and the feed before the rate-limited API.

use std::cmp::Reverse;

use super::memo::Memo;
use super::{Asset, Listing, Tag, api, listing};
use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::fetch::{Client, Failure, Location, Url, join, service_address};
use crate::manifests::publishers::{self, Index, Publisher};

/// Answers are kept for the run, so that each rung of the ladder does not ask again.
pub struct GitHub {
    web: Url,
    api: Url,
    latest: Memo<String, Result<Option<Tag>, Failure>>,
    recent: Memo<String, Result<Vec<Tag>, Failure>>,
    described: Memo<(String, String), Result<Option<api::Release>, Failure>>,
    listings: Memo<(String, Tag), Listing>,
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
        })
    }

    pub fn token(&self) -> Option<(Url, String)> {
        let tokens =
            ["GITHUB_TOKEN", "GH_TOKEN"].iter().filter_map(|name| Some(std::env::var(name).ok()?.trim().to_owned()));
        let mut usable = tokens.filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        Some((self.api.clone(), usable.next()?))
    }

    pub fn tag(&self, client: &Client, publisher: &str, age: usize) -> Result<Option<Tag>, Failure> {
        let Some(publisher) = publishers::by_name(publisher) else { return Ok(None) };
        let latest = self.latest.get(publisher.name.clone(), || self.ask_latest(client, publisher))?;
        if age == 0 && latest.is_some() {
            return Ok(latest);
        }
        let recent = self.recent.get(publisher.name.clone(), || self.ask_recent(client, publisher))?;
        // Where every build is a prerelease, the feed is far ahead of the latest release and is all that there is.
        let is_older = |tag: &Tag| {
            latest
                .as_ref()
                .is_none_or(|latest| tag != latest && (publisher.pointer.is_some() || tag.number() <= latest.number()))
        };
        Ok(latest.iter().cloned().chain(recent.into_iter().filter(is_older)).nth(age))
    }

    pub fn assets(&self, client: &Client, publisher: &str, tag: &Tag) -> Listing {
        match publishers::by_name(publisher).filter(|publisher| own_tag(publisher, tag.as_str()).is_some()) {
            Some(publisher) => {
                self.listings.get((publisher.name.clone(), tag.clone()), || self.ask_assets(client, publisher, tag))
            }
            None => Ok([].into()),
        }
    }

    pub fn locate(&self, asset: &Asset) -> Option<Location> {
        Some(self.download(publishers::by_name(&asset.publisher)?, asset.tag.as_str(), &asset.name))
    }

    pub fn commit(&self, client: &Client, asset: &Asset) -> Option<String> {
        let publisher = publishers::by_name(&asset.publisher)?;
        let from_record = || {
            let name = publisher.provenance.as_ref()?.replace("{stem}", asset.name.rsplit_once('.')?.0);
            let record = client.document(&self.download(publisher, asset.tag.as_str(), &name)).ok()?;
            listing::commit(listing::json::<serde_json::Value>(&record).ok()?["build"]["upstream_sha"].as_str()?)
        };
        from_record().or_else(|| self.describe(client, publisher, &asset.tag).ok()??.commit(publisher.upstream_numbers))
    }

    fn ask_latest(&self, client: &Client, publisher: &Publisher) -> Result<Option<Tag>, Failure> {
        let mut url = join(&self.web, &format!("{}/releases/latest", publisher.repo));
        // A renamed repository redirects first.
        for _ in 0..3 {
            let Some(next) = found(client.redirect(&url))?.flatten() else { break };
            url = next;
            let Some((_, name)) = url.path().split_once("/releases/tag/") else { continue };
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            return match (own_tag(publisher, &name), &publisher.pointer) {
                (None, Some(pointer)) => {
                    let named = found(client.document(&self.download(publisher, &name, pointer)))?;
                    Ok(named.and_then(|bytes| own_tag(publisher, crate::text::decode(&bytes).trim())))
                }
                (tag, _) => Ok(tag),
            };
        }
        Ok(None)
    }

    fn ask_recent(&self, client: &Client, publisher: &Publisher) -> Result<Vec<Tag>, Failure> {
        let feed = client.document(&Location::Web(join(&self.web, &format!("{}/releases.atom", publisher.repo))));
        let mut tags: Vec<_> =
            listing::feed_tags(&feed.unwrap_or_default()).iter().filter_map(|name| own_tag(publisher, name)).collect();
        if tags.is_empty() {
            let mut url = join(&self.api, &format!("repos/{}/releases", publisher.repo));
            url.set_query(Some("per_page=20"));
            let mut releases: Vec<api::Release> = ask_api(client, url)?.unwrap_or_default();
            releases.retain(|release| !release.draft && (!release.prerelease || publisher.pointer.is_some()));
            releases.sort_by(|a, b| b.published_at.cmp(&a.published_at));
            for release in releases {
                tags.extend(own_tag(publisher, &release.tag_name));
                let _ = self.described.get((publisher.name.clone(), release.tag_name.clone()), || Ok(Some(release)));
            }
        }
        tags.sort_by_key(|tag| Reverse(tag.number()));
        tags.dedup();
        Ok(tags)
    }

    fn ask_assets(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> Listing {
        let fetch = |name: &str| found(client.document(&self.download(publisher, tag.as_str(), name)));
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
                        format!("{} {tag} cannot be trusted: {reason}", publisher.name),
                    )
                })?
            }
        };
        Ok(listing::classify(publisher, tag, commit.as_deref(), files).into())
    }

    fn describe(&self, client: &Client, publisher: &Publisher, tag: &Tag) -> Result<Option<api::Release>, Failure> {
        let url = join(&self.api, &format!("repos/{}/releases/tags/{tag}", publisher.repo));
        self.described.get((publisher.name.clone(), tag.to_string()), || ask_api(client, url))
    }

    fn download(&self, publisher: &Publisher, tag: &str, name: &str) -> Location {
        Location::Web(join(&self.web, &format!("{}/releases/download/{tag}/{name}", publisher.repo)))
    }
}

fn own_tag(publisher: &Publisher, name: &str) -> Option<Tag> {
    name.parse().ok().filter(|_| listing::whole(&publisher.tag).is_match(name))
}

fn ask_api<T: serde::de::DeserializeOwned>(client: &Client, url: Url) -> Result<Option<T>, Failure> {
    let location = Location::Web(url);
    let parsed = found(client.document(&location))?.map(|bytes| listing::json(&bytes)).transpose();
    parsed.map_err(|error| Failure::Refused {
        place: location.to_string(),
        reason: format!("its answer is not GitHub's: {error}"),
    })
}

fn found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}
