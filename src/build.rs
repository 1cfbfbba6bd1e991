//! A build in the store, and what is known of it on this host.

use std::path::PathBuf;

use serde::Serialize;

use crate::cause::Cause;
use crate::checks::{Facts, Proof, Proven};
use crate::choices::Choices;
use crate::digest::Sha256;
use crate::environment::{Plan, VULKAN_DRIVER_CHOICE};
use crate::gfx::Backend;
use crate::host::{Sysroot, Topology, spelled, stamp};
use crate::publisher::{Asset, Tag};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Prebuilt,
    Source,
    Adopted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub id: String,
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub origin: Origin,
    /// The archive's hash, or one of all that went into the build. Equal identities are the same build.
    pub identity: Sha256,
    /// Where a fresh copy can be had.
    pub asset: Option<Asset>,
    /// The folder of `llama-server` among the build's files.
    pub bin: PathBuf,
    /// What was asked for when it was installed.
    pub choices: Choices,
}

impl Build {
    /// llama.cpp's own build number, by the tag or else by the build's word.
    pub fn number(&self, facts: &Facts) -> Option<u64> {
        self.asset.as_ref().and_then(Asset::upstream_number).or(facts.number)
    }
}

/// All that a launcher needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub build: Build,
    pub facts: Facts,
    pub plan: Plan,
    pub proof: Proof,
    /// How far the user wants it proven.
    pub wanted: Proof,
    /// What was asked for when it was last activated, in case the store's own note of that is lost.
    pub choices: Option<Choices>,
    /// The host's files that the fingerprint covers.
    pub watched: Vec<PathBuf>,
    /// Of the host that the last proof was tried on; `None` if the next launch is to finish the proof.
    pub fingerprint: Option<Sha256>,
    /// Why that proof failed, if it did.
    pub failure: Option<String>,
}

impl Record {
    pub fn new(build: Build, proven: &Proven, topology: &Topology, root: &Sysroot) -> Self {
        let mut record = Self {
            wanted: build.choices.proof,
            choices: None,
            build,
            facts: proven.facts().clone(),
            plan: proven.plan().clone(),
            proof: proven.proof(),
            watched: proven.host_files().into(),
            fingerprint: None,
            failure: None,
        };
        record.fingerprint = Some(record.fingerprint_of(topology, root));
        record
    }

    #[must_use]
    pub fn reproven(&self, proven: &Proven, topology: &Topology, root: &Sysroot, wanted: Proof) -> Self {
        let record =
            Self { wanted, choices: self.choices.clone(), ..Self::new(self.build.clone(), proven, topology, root) };
        let can_be_finished = record.proof < wanted && !topology.gpus.is_empty();
        Self { fingerprint: record.fingerprint.filter(|_| !can_be_finished), ..record }
    }

    pub fn fingerprint_of(&self, topology: &Topology, root: &Sysroot) -> Sha256 {
        let chosen = |name| std::env::var(name).ok().filter(|_| self.plan.backend == Backend::Vulkan);
        let drivers = text::list(VULKAN_DRIVER_CHOICE.map(chosen).map(spelled));
        let files = text::list(self.watched.iter().map(|path| stamp(path)));
        Sha256::of(format!("{} [{drivers}] {files}", topology.fingerprint(root)))
    }

    pub fn is_current(&self, topology: &Topology, root: &Sysroot) -> bool {
        self.fingerprint == Some(self.fingerprint_of(topology, root))
    }
}

/// Why a candidate was passed over.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rejection {
    pub publisher: String,
    pub tag: Tag,
    pub asset: String,
    pub cause: Cause,
    pub detail: String,
}
