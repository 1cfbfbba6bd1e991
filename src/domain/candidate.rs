//! A build that might be taken, and the words for why it was not.

use serde::{Deserialize, Serialize};

use super::build::{BuildKey, Origin, Record};
use super::choices::{Provider, SourceChoice};
use super::evidence::{Evidence, Objection};
use crate::digest::Sha256;
use crate::error::Cause;
use crate::gfx::{Backend, Gfx};
use crate::label::Label;
use crate::publisher::{Asset, Kind, LOCAL, Tag};

/// What stands for the publisher of a build that is an image.
pub const IMAGES: &str = "image";

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub supply: Supply,
    pub backend: Backend,
    pub publisher: String,
    pub tag: Option<Tag>,
    pub commit: Option<String>,
    /// What to call it.
    pub name: String,
    /// Equal identities are the same build. For all but a download, it takes a closer look to learn it.
    pub identity: Option<Sha256>,
    /// Why it stands where it does on the ladder, if a publisher offered it.
    pub offer: Option<Offer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub rank: Rank,
    /// The target whose code the GPUs would have to run in place of their own.
    pub substitute: Option<Gfx>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Newest,
    Earlier,
    Named,
    Locked,
    /// It is compiled if no prebuilt passes.
    SourceFallback,
    /// It comes through a conda client, as the last resort.
    Conda,
}

/// Where a candidate's files come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Supply {
    Kept(Box<Record>),
    /// A prebuilt, or a release's source.
    Published(Asset),
    /// The user's archive, folder, address or image.
    Adopted(Provider),
    /// The user's own tree, source archive or git ref.
    OwnSource(SourceChoice),
}

/// Why a candidate was passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub publisher: String,
    pub tag: Tag,
    pub asset: String,
    pub cause: Cause,
    pub detail: String,
    pub workload: Option<Label>,
    #[serde(default)]
    pub evidence: Vec<Evidence>,
}

impl Rejection {
    pub fn objection(&self) -> Objection {
        Objection { cause: self.cause.clone(), workload: self.workload.clone(), evidence: self.evidence.clone() }
    }
}

/// For how long a rejection holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expiry {
    ThisRun,
    /// Until the host changes.
    Host,
    /// Until the host, or any of its libraries, changes.
    Libraries,
    /// A hold lasts until the host or its workload changes. With no workload, the choices and the active build count too.
    Hold,
    /// Likewise, for a flawed build that `install` passed over for the active one.
    Outdone,
    /// Likewise, for a build that failed a workload once. That alone holds nothing back, but a second failure does.
    FailedOnce,
    /// Likewise, for a build that fails a workload which stays on an older build, and so holds nothing back.
    StaysBehind,
}

impl Candidate {
    /// Such as `llama.cpp b10069 (ROCm)`. The user's own files have no tag until they are kept.
    pub fn title(&self) -> String {
        match &self.tag {
            Some(tag) => format!("llama.cpp {tag} ({})", self.backend.device_prefix()),
            None => format!("`{}`", self.name),
        }
    }

    pub fn published(asset: Asset, backend: Backend, offer: Option<Offer>) -> Self {
        let hash = asset.sha256.unwrap_or_else(|| Sha256::of(&asset.name));
        Self {
            publisher: asset.publisher.clone(),
            tag: Some(asset.tag.clone()),
            commit: asset.commit.clone(),
            name: asset.name.clone(),
            identity: (asset.kind != Kind::Source).then_some(hash),
            supply: Supply::Published(asset),
            backend,
            offer,
        }
    }

    pub fn local(supply: Supply, name: String, backend: Backend) -> Self {
        let publisher = if matches!(supply, Supply::Adopted(Provider::Image(_))) { IMAGES } else { LOCAL };
        Self {
            supply,
            backend,
            publisher: publisher.into(),
            tag: None,
            commit: None,
            name,
            identity: None,
            offer: None,
        }
    }

    pub fn kept(record: &Record) -> Self {
        let build = &record.build;
        Self {
            supply: Supply::Kept(Box::new(record.clone())),
            backend: record.plan.backend,
            publisher: build.publisher.clone(),
            tag: Some(build.tag.clone()),
            commit: build.commit.clone(),
            name: build.asset.as_ref().map_or(&build.id, |asset| &asset.name).clone(),
            identity: Some(build.identity),
            offer: None,
        }
    }

    /// `None` until its identity is known.
    pub fn key(&self) -> Option<BuildKey> {
        Some(BuildKey { identity: self.identity?, backend: self.backend })
    }

    /// Whether trying one is trying the other.
    pub fn is(&self, other: &Self) -> bool {
        match (self.record(), other.record()) {
            (None, None) => {
                (&self.name, &self.publisher, self.backend, self.identity)
                    == (&other.name, &other.publisher, other.backend, other.identity)
            }
            (one, another) => one.map(|record| &record.build.id) == another.map(|record| &record.build.id),
        }
    }

    /// For a candidate whose files have been got. A tree of the user's own has only its name.
    pub fn known_identity(&self) -> Sha256 {
        self.identity.unwrap_or_else(|| Sha256::of(&self.name))
    }

    pub fn record(&self) -> Option<&Record> {
        if let Supply::Kept(record) = &self.supply { Some(record) } else { None }
    }

    pub fn asset(&self) -> Option<&Asset> {
        match &self.supply {
            Supply::Kept(record) => record.build.asset.as_ref(),
            Supply::Published(asset) => Some(asset),
            Supply::Adopted(_) | Supply::OwnSource(_) => None,
        }
    }

    pub fn origin(&self) -> Origin {
        match &self.supply {
            Supply::Kept(record) => record.build.origin,
            Supply::Published(asset) if asset.kind != Kind::Source => Origin::Prebuilt,
            Supply::Published(_) | Supply::OwnSource(_) => Origin::Source,
            Supply::Adopted(Provider::Image(_)) => Origin::Image,
            Supply::Adopted(_) => Origin::Adopted,
        }
    }

    pub fn rejection(&self, cause: Cause, detail: String) -> Rejection {
        let tag = self.tag.clone().unwrap_or(Tag::of_build(None));
        Rejection {
            publisher: self.publisher.clone(),
            tag,
            asset: self.name.clone(),
            cause,
            detail,
            workload: None,
            evidence: Vec::new(),
        }
    }
}
