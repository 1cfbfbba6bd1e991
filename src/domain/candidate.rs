//! A build that might be taken, and the record of why it was not.

use serde::{Deserialize, Serialize};

use super::build::{BuildKey, Origin, Record};
use super::choices::{Provider, SourceChoice};
use super::evidence::{Evidence, Objection};
use crate::digest::Sha256;
use crate::error::Cause;
use crate::gfx::{Backend, Gfx};
use crate::label::Label;
use crate::publisher::{Asset, Kind, LOCAL, Tag};

/// The publisher's name for a build that is an image.
pub const IMAGES: &str = "image";

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub supply: Supply,
    pub backend: Backend,
    pub publisher: String,
    pub tag: Option<Tag>,
    pub commit: Option<String>,
    /// The name that messages use.
    pub name: String,
    /// Two candidates with the same identity are the same build. Only a published archive's is known in advance.
    pub identity: Option<Sha256>,
    /// How a publisher's offer was ranked. It is `None` for a build that no publisher offered.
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
    /// The release is compiled if no prebuilt passes.
    SourceFallback,
    /// The build comes through a conda client, as the last resort.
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

/// Says how long a rejection lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expiry {
    ThisRun,
    /// The rejection lasts until the host changes.
    Host,
    /// The rejection lasts until the host, or any of its libraries, changes.
    Libraries,
    /// A hold lasts until the host or its workload changes. A hold with no workload also ends when the choices or the
    /// active build change.
    Hold,
    /// `install` preferred the active build to this flawed one. This lasts as long as a hold.
    Outdone,
    /// The build failed a workload once, which holds it back only if it fails again. This lasts as long as a hold.
    FailedOnce,
    /// The build fails a workload that stays on an older build, and is not held back. This lasts as long as a hold.
    StaysBehind,
}

impl Candidate {
    /// Returns a name such as `llama.cpp b10069 (ROCm)`. The user's own files have no tag until they are in the store.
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

    /// Returns `None` until the candidate's identity is known.
    pub fn key(&self) -> Option<BuildKey> {
        Some(BuildKey { identity: self.identity?, backend: self.backend })
    }

    /// Returns whether both stand for the same attempt.
    pub fn is(&self, other: &Self) -> bool {
        match (self.record(), other.record()) {
            (None, None) => {
                (&self.name, &self.publisher, self.backend, self.identity)
                    == (&other.name, &other.publisher, other.backend, other.identity)
            }
            (one, another) => one.map(|record| &record.build.id) == another.map(|record| &record.build.id),
        }
    }

    /// Returns the identity of a candidate whose files have been obtained. A source tree of the user's has only its
    /// name.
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
