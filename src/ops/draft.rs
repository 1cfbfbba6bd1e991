//! A build before it has been proven.

use crate::build::{Build, Origin, Record, Rejection};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::gfx::Backend;
use crate::publisher::{Asset, LOCAL, Tag};

pub struct Draft {
    pub publisher: String,
    pub tag: Option<Tag>,
    pub commit: Option<String>,
    /// What to call it in a rejection.
    pub name: String,
    pub origin: Origin,
    pub identity: Sha256,
    pub asset: Option<Asset>,
    pub backend: Backend,
}

impl Draft {
    pub fn of(asset: &Asset, backend: Backend) -> Self {
        Self {
            publisher: asset.publisher.clone(),
            tag: Some(asset.tag.clone()),
            commit: asset.commit.clone(),
            name: asset.name.clone(),
            origin: Origin::Prebuilt,
            identity: asset.sha256.unwrap_or_else(|| Sha256::of(&asset.name)),
            asset: Some(asset.clone()),
            backend,
        }
    }

    pub fn local(name: String, origin: Origin, identity: Sha256, backend: Backend) -> Self {
        Self { publisher: LOCAL.into(), tag: None, commit: None, name, origin, identity, asset: None, backend }
    }

    pub fn of_kept(record: &Record) -> Self {
        let Build { id, publisher, tag, commit, origin, identity, asset, .. } = record.build.clone();
        let name = asset.as_ref().map_or(id, |asset| asset.name.clone());
        Self { publisher, tag: Some(tag), commit, name, origin, identity, asset, backend: record.plan.backend }
    }

    pub fn rejection(&self, cause: Cause, detail: String) -> Rejection {
        Rejection {
            publisher: self.publisher.clone(),
            tag: self.tag.clone().unwrap_or(Tag::of_build(None)),
            asset: self.name.clone(),
            cause,
            detail,
        }
    }
}
