//! A build in the store, and what is known of it on this host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use super::facts::Facts;
use super::flaw::Flaw;
use super::proof::Proof;
use crate::clock::Day;
use crate::container::Image;
use crate::digest::{Key, Sha256};
use crate::environment::Plan;
use crate::error::Cause;
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Host, Lineup, Presence, Sysroot, Topology};
use crate::manifests::agreement;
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
    /// The archive's hash, or one of all that went into the build. Equal identities are the same build.
    pub identity: Sha256,
    /// Where a fresh copy can be had.
    pub asset: Option<Asset>,
    /// The folder of `llama-server` among the build's files.
    pub bin: PathBuf,
    /// The image that it is. Its folder in the store then holds no files.
    pub image: Option<Image>,
    /// What was asked for when it was installed.
    pub choices: Choices,
}

/// Tells builds apart before they have an id: the same files serve each backend as another build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildKey {
    pub identity: Sha256,
    pub backend: Backend,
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
    /// What was asked for when it was last activated, which `rollback` and `use` bring back.
    pub choices: Choices,
    /// The host's files that the fingerprint covers.
    pub watched: Vec<PathBuf>,
    /// Of the host that the last proof was tried on; `None` if the next launch is to finish the proof.
    pub fingerprint: Option<Sha256>,
    /// Why that proof failed, if it did.
    pub failure: Option<BuildFailure>,
    /// `None` if `agreement` has never run.
    pub flaws: Option<Vec<Flaw>>,
    /// The cases of `agreement` that it passed.
    pub sound_cases: Vec<String>,
    /// Of the host, the GPUs and the cases with which it last did.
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
    pub fn damaged(cause: Cause, differences: &str) -> Self {
        Self { cause, detail: format!("its files are damaged: {differences}") }
    }
}

/// A launcher's proof that could not be decided, and is not to be tried at every launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PutOff {
    /// Of the host that it was tried on.
    pub fingerprint: Sha256,
    pub since: u64,
    pub seconds: u64,
}

impl Record {
    /// Not yet tied to any host.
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
    pub fn failed(&self, failure: BuildFailure, host: &Host) -> Self {
        // Whatever the user does to any ROCm is worth another try.
        let mut watched = [self.watched.clone(), host.rocm_libraries()].concat();
        watched.extend([host.root.locate("/opt"), "/etc/ld.so.cache".into()]);
        watched.extend(host.managed_folder.clone());
        watched.sort();
        watched.dedup();
        let failed = Self { failure: Some(failure), watched, bad_days: Vec::new(), put_off: None, ..self.clone() };
        Self { fingerprint: Some(failed.fingerprint_of(&host.topology, &host.root)), ..failed }
    }

    #[must_use]
    pub fn after_bad_day(&self, day: Day) -> Self {
        let others = self.bad_days.iter().copied().filter(|known| *known != day);
        Self { bad_days: others.chain([day]).collect(), ..self.clone() }
    }

    /// Its flaws, if measuring them again on these GPUs would tell nothing new.
    pub fn known_flaws(&self, host: &Host, gpus: &[GpuChoice]) -> Option<Vec<Flaw>> {
        self.flaws.clone().filter(|_| self.failure.is_none() && self.flaws_key == Some(self.key_for_flaws(host, gpus)))
    }

    pub fn key_for_flaws(&self, host: &Host, gpus: &[GpuChoice]) -> Sha256 {
        let key =
            Key::default().with(self.fingerprint_of(&host.topology, &host.root)).with_all(host.topology.select(gpus));
        key.with_all(agreement::TEXTS)
            .with_all(agreement::AGREEMENT.chosen_cases().iter().map(|case| &case.name))
            .finish()
    }

    /// How many of the GPUs that it was proven on are here.
    pub fn presence(&self, topology: &Topology, root: &Sysroot) -> Presence {
        let (plan, now) = (&self.plan, topology.lineup(self.plan.backend, &self.plan.gpus));
        let is_driven = |gfx: &Gfx| plan.drives.contains(gfx) || plan.gfx_override.is_some();
        match self.lineup {
            Some(lineup) => lineup.presence(now),
            None if plan.backend == Backend::Cpu || self.proof < Proof::Inference => Presence::Whole,
            None if self.failure.is_none() && self.is_current(topology, root) => Presence::Whole,
            None if now == Lineup::default() => Presence::Gone,
            None if plan.backend == Backend::Vulkan
                || topology.targets(&topology.select(&plan.gpus)).iter().any(is_driven) =>
            {
                Presence::Whole
            }
            None => Presence::Gone,
        }
    }

    pub fn fingerprint_of(&self, topology: &Topology, root: &Sysroot) -> Sha256 {
        self.plan.fingerprint(&self.watched, topology, root)
    }

    pub fn key(&self) -> BuildKey {
        BuildKey { identity: self.build.identity, backend: self.plan.backend }
    }

    pub fn setup(&self, host: &Host) -> Sha256 {
        setup(self.key(), &self.plan, &self.watched, host)
    }

    pub fn is_current(&self, topology: &Topology, root: &Sysroot) -> bool {
        self.fingerprint == Some(self.fingerprint_of(topology, root))
    }
}

/// The hash of a build, the libraries that it runs with and the host. `watched` are the host's files that it loads.
pub fn setup(build: BuildKey, plan: &Plan, watched: &[PathBuf], host: &Host) -> Sha256 {
    let key = Key::default()
        .with(build.identity)
        .with(build.backend)
        .with(plan.label())
        .with_all(host.topology.select(&plan.gpus));
    key.with(plan.fingerprint(watched, &host.topology, &host.root)).finish()
}
