//! The results of the checks, and the proof of a build that has passed them.

use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::checks::{Cases, Check, Fault};
use crate::digest::Sha256;
use crate::domain::build::BuildKey;
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::environment::Plan;
use crate::error::Cause;
use crate::freshness;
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

    /// Returns `None` if the `agreement` check did not run.
    pub fn flaws(&self) -> Option<&[Flaw]> {
        self.flaws.as_deref()
    }

    /// Returns the cases of the `agreement` check, which are empty unless it ran in this proof.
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
            setup: freshness::setup(key, &self.plan, &self.host_files, host),
            key,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub checks: Vec<Check>,
    pub proven: Option<Proven>,
    /// The lines that show where each library came from, for `--verbose`.
    pub tree: Vec<String>,
    /// The gfx target whose code the build would have to run, if it has none for the GPUs' own target.
    pub substitute: Option<Gfx>,
}

impl Report {
    /// Returns the check that stopped each ordering that did not pass.
    pub fn obstacles(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.blocks())
    }

    /// Returns the failed check that is least likely to be the build's fault, or `None` if all plainly are.
    pub fn doubt(&self) -> Option<&Check> {
        self.obstacles()
            .filter(|check| check.fault > Some(Fault::Build))
            .min_by_key(|check| std::cmp::Reverse(check.fault))
    }

    /// Returns the cause of the failure that came nearest to passing. Among equals, the earliest ordering's is taken.
    pub fn cause(&self) -> Cause {
        let nearest = self.obstacles().min_by_key(|check| std::cmp::Reverse(check.name));
        nearest.and_then(|check| check.cause.clone()).unwrap_or(Cause::UNKNOWN)
    }

    pub fn detail(&self) -> String {
        if let Ok(detail) = self.obstacles().map(|check| check.detail.to_string()).all_equal_value() {
            return detail;
        }
        self.obstacles()
            .map(|check| format!("{}: {}", check.variant.as_deref().unwrap_or("files"), check.detail))
            .join("; ")
    }
}
