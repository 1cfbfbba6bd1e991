//! A mirror's assets, by release.

use std::collections::HashMap;
use std::rc::Rc;

use super::pinned::Pinned;
use super::{Asset, Tag, Wheel};

pub struct Index {
    /// Each publisher's, newest first.
    tags: HashMap<String, Vec<Tag>>,
    releases: HashMap<(String, Tag), Rc<[Asset]>>,
    pub wheels: Vec<Wheel>,
}

impl Index {
    pub fn new(Pinned { assets, wheels }: Pinned) -> Self {
        let (mut tags, mut releases) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for asset in assets {
            let release = releases.entry((asset.publisher.clone(), asset.tag.clone())).or_default();
            if release.is_empty() {
                tags.entry(asset.publisher.clone()).or_default().push(asset.tag.clone());
            }
            release.push(asset);
        }
        Self {
            tags,
            wheels,
            releases: releases.into_iter().map(|(release, assets)| (release, assets.into())).collect(),
        }
    }

    pub fn publishers(&self) -> impl Iterator<Item = &str> {
        self.tags.keys().map(String::as_str)
    }

    pub fn tag(&self, publisher: &str, age: usize) -> Option<Tag> {
        self.tags.get(publisher)?.get(age).cloned()
    }

    pub fn assets(&self, publisher: &str, tag: &Tag) -> Rc<[Asset]> {
        self.releases.get(&(publisher.into(), tag.clone())).cloned().unwrap_or_default()
    }

    /// The mirror's own entry for `asset`: the one with its hash, else one with its name.
    pub fn find(&self, asset: &Asset) -> Option<&Asset> {
        let release = self.releases.get(&(asset.publisher.clone(), asset.tag.clone()))?;
        release.iter().filter(|other| other.name == asset.name).min_by_key(|other| other.sha256 != asset.sha256)
    }
}
