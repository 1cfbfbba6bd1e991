//! A build in the store, and the record of how it does on this host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use super::facts::Facts;
use super::flaw::Flaw;
use super::proof::Proof;
use crate::clock::Day;
use crate::container::Image;
use crate::digest::Sha256;
use crate::environment::Plan;
use crate::error::Cause;
use crate::gfx::Backend;
use crate::host::Lineup;
use crate::publisher::{Asset, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Prebuilt,
    Source,
    Adopted,
    Image,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub id: String,
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub origin: Origin,
    /// The hash of the archive, or of everything that went into the build. Two builds with the same identity are the
    /// same.
    pub identity: Sha256,
    /// The published file from which a fresh copy can be made.
    pub asset: Option<Asset>,
    /// The folder of `llama-server` among the build's files.
    pub bin: PathBuf,
    /// The image, if the build is one. Its folder in the store then holds no files.
    pub image: Option<Image>,
    /// The choices with which it was installed.
    pub choices: Choices,
}

/// Identifies a build before it has an id. The same files count as another build for each backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildKey {
    pub identity: Sha256,
    pub backend: Backend,
}

impl Build {
    /// Returns llama.cpp's own build number, from the tag or else from `--version`.
    pub fn number(&self, facts: &Facts) -> Option<u64> {
        self.asset.as_ref().and_then(Asset::upstream_number).or(facts.number)
    }
}

/// Everything that a launcher needs to know about a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub build: Build,
    pub facts: Facts,
    pub plan: Plan,
    pub proof: Proof,
    /// How far the user wants it proven.
    pub wanted: Proof,
    /// The choices with which it was last made active. `rollback` and `use` bring them back.
    pub choices: Choices,
    /// The host's files that the fingerprint covers.
    pub watched: Vec<PathBuf>,
    /// The fingerprint of the host at the last proof. If it is `None`, the next launch finishes the proof.
    pub fingerprint: Option<Sha256>,
    /// The reason why the last proof failed, if it did.
    pub failure: Option<BuildFailure>,
    /// The flaws that `agreement` found. This is `None` if that check has never run.
    pub flaws: Option<Vec<Flaw>>,
    /// The cases of `agreement` that it passed.
    pub sound_cases: Vec<String>,
    /// The hash of the host, the GPUs and the cases with which `agreement` last ran.
    pub flaws_key: Option<Sha256>,
    /// The GPUs of the last proof that passed. Records of gfxup 0.1 lack it.
    pub lineup: Option<Lineup>,
    /// The days on which a transient kind of failure has struck since the last verdict.
    pub bad_days: Vec<Day>,
    pub put_off: Option<PutOff>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildFailure {
    pub cause: Cause,
    pub detail: String,
}

impl BuildFailure {
    pub fn damaged(cause: Cause, differences: impl std::fmt::Display) -> Self {
        Self { cause, detail: format!("its files are damaged: {differences}") }
    }
}

/// A launcher's proof that could not be decided, and is not to be tried at every launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PutOff {
    /// The fingerprint of the host that the proof was tried on.
    pub fingerprint: Sha256,
    pub since: u64,
    pub seconds: u64,
}

impl Record {
    /// Makes a record that is not yet tied to any host.
    pub fn new(build: Build, plan: Plan, facts: Facts, proof: Proof) -> Self {
        Self {
            wanted: build.choices.proof,
            choices: build.choices.clone(),
            build,
            facts,
            plan,
            proof,
            watched: Vec::new(),
            fingerprint: None,
            failure: None,
            flaws: None,
            sound_cases: Vec::new(),
            flaws_key: None,
            lineup: None,
            bad_days: Vec::new(),
            put_off: None,
        }
    }

    #[must_use]
    pub fn after_bad_day(&self, day: Day) -> Self {
        let others = self.bad_days.iter().copied().filter(|known| *known != day);
        Self { bad_days: others.chain([day]).collect(), ..self.clone() }
    }

    pub fn key(&self) -> BuildKey {
        BuildKey { identity: self.build.identity, backend: self.plan.backend }
    }
}
