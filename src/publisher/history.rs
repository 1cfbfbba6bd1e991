//! A publisher's releases, as far back as anyone asks and GitHub lists.

use std::collections::{HashSet, VecDeque};

use super::{Catalog, Listing, Offers, Origin, Tag, api, listing};
use crate::error::Result;

pub struct Published {
    pub tag: Tag,
    /// What the API said, where it was asked.
    described: Option<api::Release>,
}

impl Published {
    pub fn date(&self) -> Option<String> {
        self.described.as_ref()?.published_at.as_deref().map(crate::text::excerpt)
    }

    /// For showing, as the API's word costs no further request. A build is installed by its publisher's own index.
    pub fn assets(&self, catalog: &Catalog, publisher: &str) -> Listing {
        match (&self.described, catalog.spec(publisher)) {
            (Some(release), Some(spec)) => Ok(listing::classify(&spec, &self.tag, None, release.files()).into()),
            _ => catalog.assets(publisher, &self.tag),
        }
    }
}

impl Catalog {
    /// Where the changes between two releases, each a tag and a commit, can be read.
    /// A repackager's own tags point at no llama.cpp source, so upstream's tags or commits stand for them.
    pub fn compare_url(&self, publisher: &str, ends: [&(Tag, Option<String>); 2]) -> Option<String> {
        let is_repackager = crate::manifests::publishers::by_name(publisher).is_some() || publisher == super::PACKED;
        let [good, bad] = ends.map(|(tag, commit)| match is_repackager {
            true if crate::manifests::publishers::counts_upstream(publisher) => {
                tag.number().map(|number| format!("b{number}"))
            }
            true => commit.clone(),
            false => Some(tag.to_string()),
        });
        Some(format!(
            "https://github.com/{}/compare/{}...{}",
            self.spec(if is_repackager { "ggml-org" } else { publisher })?.repo,
            good?,
            bad?
        ))
    }

    /// Newest first, and fetched only as far as it is read. Without the API there is only the feed, and then the error.
    pub fn history<'a>(&'a self, publisher: &'a str) -> Box<dyn Iterator<Item = Result<Published>> + 'a> {
        let bare = |tag| Published { tag, described: None };
        let (Origin::GitHub(github), Some(spec)) = (&self.origin, self.spec(publisher)) else {
            let tags = (0..).map_while(move |age| self.tag(publisher, age).transpose());
            return Box::new(until_error(tags.map(move |tag| tag.map(bare))));
        };
        let mut ahead = VecDeque::new();
        let mut next_page = Some(1);
        let mut seen = HashSet::new();
        Box::new(std::iter::from_fn(move || {
            while ahead.is_empty() {
                let number = next_page.take()?;
                match github.page(&self.client, &spec, number) {
                    Ok((releases, has_more)) => {
                        let is_repeat = !releases.is_empty() && releases.iter().all(|(tag, _)| seen.contains(tag));
                        next_page = (has_more && !is_repeat).then_some(number + 1);
                        let new = releases.into_iter().filter(|(tag, _)| seen.insert(tag.clone()));
                        let new = new.filter(|(_, release)| spec.pointer.is_none() || !release.files().is_empty());
                        ahead.extend(new.map(|(tag, release)| Ok(Published { tag, described: Some(release) })));
                    }
                    Err(failure) => {
                        let fed = if number == 1 && spec.pointer.is_none() {
                            github.feed(&self.client, &spec)
                        } else {
                            Vec::new()
                        };
                        ahead.extend(fed.into_iter().map(bare).map(Ok).chain([Err(failure.into())]));
                    }
                }
            }
            ahead.pop_front()
        }))
    }

    /// The build that a version such as `v1.0.0` stands for, where the publisher keeps the two apart.
    pub fn versioned(&self, publisher: &str, version: &Tag) -> Result<Option<Tag>> {
        match (&self.origin, self.spec(publisher)) {
            (Origin::GitHub(github), Some(spec)) if version.as_str().starts_with('v') => {
                Ok(github.pointed_at(&self.client, &spec, version.as_str())?)
            }
            _ => Ok(None),
        }
    }

    /// A publisher's newest release with this build number.
    pub fn numbered(&self, publisher: &str, number: u64) -> Result<Option<Tag>> {
        let is_it = |tag: &Tag| tag.number() == Some(number);
        if let (Origin::GitHub(github), Some(spec)) = (&self.origin, self.spec(publisher)) {
            // Where the manifest's tags are bare numbers, the exact one has been asked for already.
            let is_bare = spec.has_bare_tags();
            let fed = if is_bare { Vec::new() } else { github.feed(&self.client, &spec) };
            if is_bare || fed.iter().any(is_it) {
                return Ok(fed.into_iter().find(is_it));
            }
        }
        let mut older = 0;
        for release in self.history(publisher) {
            let tag = release?.tag;
            if is_it(&tag) {
                return Ok(Some(tag));
            }
            older += usize::from(tag.number().is_some_and(|other| other < number));
            if older > OUT_OF_ORDER {
                break;
            }
        }
        Ok(None)
    }
}

/// An old build is now and then published again.
const OUT_OF_ORDER: usize = 20;

fn until_error<T>(items: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
    items.scan(false, |has_failed, item| (!std::mem::replace(has_failed, item.is_err())).then_some(item))
}
