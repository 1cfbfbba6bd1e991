//! How a workload stands on one build. These types are stored as they are.
//!
//! A workload keeps a standing for each kept build, and the one for the active build counts. So a switch, a rollback and
//! a killed run all find the reference and the baseline that belong to the build that is active.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::build::BuildKey;
use super::evidence::Objection;
use super::question::Question;
use super::speed::{self, Speeds};
use crate::digest::Sha256;
use crate::llama::Line;

/// The reference's usual speed is the median of this many runs.
const USUAL_RUNS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub build: BuildKey,
    /// The hash of the build, its libraries and the host when the workload was last tried on it. `None` until then.
    pub setup: Option<Sha256>,
    /// The reference is kept when the workload fails or its files change, until another build has passed.
    pub reference: Option<Reference>,
    pub failure: Option<Failing>,
    pub measured: Option<Measured>,
    /// For a router, the line of each model that its presets or its folder name.
    pub routes: BTreeMap<String, Line>,
}

/// The last build that is known to be good for the workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub build: BuildKey,
    /// This is `None` until a baseline has been taken from this build.
    pub baseline: Option<Baseline>,
    pub usual: Usual,
}

/// The reference's latest speeds. They only show whether the machine is busy, and never pass or hold a build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usual {
    /// The hash of the reference, its libraries and the host on which these runs took place.
    pub setup: Option<Sha256>,
    runs: Vec<Speeds>,
}

/// The workload does not pass on this build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failing {
    pub why: Objection,
    /// The stamp of the line and the files that failed. With others, the workload is tried again.
    pub stamp: Option<Sha256>,
}

/// The build's latest run, which is shown to the owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub speeds: Speeds,
    pub context: usize,
    pub questions: Vec<Question>,
    /// How long the whole run took.
    pub seconds: f64,
}

impl Standing {
    /// Makes the standing on a build that has not been tried, and that has no reference.
    pub fn untried(build: BuildKey) -> Self {
        Self { build, setup: None, reference: None, failure: None, measured: None, routes: BTreeMap::new() }
    }

    /// Carries the reference and the baseline over to a build that has yet to be compared with them.
    #[must_use]
    pub fn carried_to(&self, build: BuildKey) -> Self {
        Self { reference: self.reference.clone(), routes: self.routes.clone(), ..Self::untried(build) }
    }
}

impl Reference {
    pub fn without_baseline(build: BuildKey) -> Self {
        Self { build, baseline: None, usual: Usual::default() }
    }
}

impl Usual {
    /// Returns the median speeds, or none if the host has changed since the runs.
    pub fn speeds(&self, setup: Sha256) -> Speeds {
        if self.setup == Some(setup) { speed::medians(&self.runs) } else { Speeds::new() }
    }

    /// Adds one run. The deep speeds are left out, since the depth changes from night to night.
    pub fn add(&mut self, setup: Sha256, mut speeds: Speeds) {
        if self.setup.replace(setup) != Some(setup) {
            self.runs.clear();
        }
        speeds.retain(|metric, _| metric.question() != Question::DeepText);
        self.runs.insert(0, speeds);
        self.runs.truncate(USUAL_RUNS);
    }
}

/// Returns the time after which a server has hung, given that a sound run took `seconds`.
pub fn time_limit(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds * 5.0 + 30.0).ok()
}
