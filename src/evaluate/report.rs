//! What the checks found, and the proof of a build that passed them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::checks::{Cases, Check, Fault};
use crate::digest::Sha256;
use crate::domain::build::{self, BuildKey};
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::environment::Plan;
use crate::error::Cause;
use crate::gfx::Gfx;
use crate::host::Host;
use crate::trial::build_under_test::CheckedBuild;

/// A build that passed every check its goal asked for. Only the checks can make one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proven {
    pub(super) plan: Plan,
    pub(super) proof: Proof,
    pub(super) facts: Facts,
    pub(super) host_files: Vec<PathBuf>,
    pub(super) flaws: Option<Vec<Flaw>>,
    pub(super) cases: Cases,
}

impl Proven {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn proof(&self) -> Proof {
        self.proof
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// `None` if `agreement` did not run.
    pub fn flaws(&self) -> Option<&[Flaw]> {
        self.flaws.as_deref()
    }

    /// Empty unless `agreement` ran in this proof.
    pub fn cases(&self) -> &Cases {
        &self.cases
    }

    /// The files outside the build that the proof relied on.
    pub fn host_files(&self) -> &[PathBuf] {
        &self.host_files
    }

    /// `number` is llama.cpp's own build number, where the build's tag gives that.
    pub(super) fn checked_build(&self, identity: Sha256, number: Option<u64>, host: &Host) -> CheckedBuild {
        let key = BuildKey { identity, backend: self.plan.backend };
        CheckedBuild {
            plan: self.plan.clone(),
            facts: self.facts.clone(),
            number: number.or(self.facts.number),
            setup: build::setup(key, &self.plan, &self.host_files, host),
            key,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub checks: Vec<Check>,
    pub proven: Option<Proven>,
    /// Where each library came from, for `--verbose`.
    pub tree: Vec<String>,
    /// The target whose code it would have to run, where it has none for the GPUs' own.
    pub substitute: Option<Gfx>,
}

impl Report {
    /// For each ordering that did not pass, the check that stopped it.
    pub fn obstacles(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.blocks())
    }

    /// The obstacle that leaves most in doubt, if it is not plainly the build's own fault.
    pub fn doubt(&self) -> Option<&Check> {
        self.obstacles()
            .filter(|check| check.fault > Some(Fault::Build))
            .min_by_key(|check| std::cmp::Reverse(check.fault))
    }

    /// The cause of the failure that came nearest to passing, the earliest ordering's among equals.
    pub fn cause(&self) -> Cause {
        let nearest = self.obstacles().min_by_key(|check| std::cmp::Reverse(check.name));
        nearest.and_then(|check| check.cause.clone()).unwrap_or(Cause::UNKNOWN)
    }

    pub fn detail(&self) -> String {
        let obstacles: Vec<_> = self.obstacles().collect();
        match &obstacles[..] {
            [first, rest @ ..] if rest.iter().all(|other| other.detail == first.detail) => first.detail.clone(),
            _ => crate::text::join(
                obstacles
                    .iter()
                    .map(|check| format!("{}: {}", check.variant.as_deref().unwrap_or("files"), check.detail)),
                "; ",
            ),
        }
    }
}
