//! The state that the store keeps between runs. Losing it costs a download, but never a working build.

use super::build::BuildKey;
use super::candidate::Expiry;
use super::choices::Choices;
use super::verdict::{PastVerdict, WorkloadKeys};
use crate::digest::Sha256;
use crate::error::Cause;
use crate::gfx::Backend;
use crate::publisher::Tag;

const MOST_VERDICTS: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub choices: Option<Choices>,
    /// The ids of the kept builds, with the most recently active first.
    pub history: Vec<String>,
    pub stepped_back: Option<SteppedBack>,
    /// The verdicts of all profiles, with the newest first.
    pub verdicts: Vec<PastVerdict>,
    /// The launchers in `bin`, which alone may be replaced or removed there.
    pub launchers: Vec<String>,
    pub launcher_sha256: Option<Sha256>,
    pub has_had_profiles: bool,
}

/// The build that the user left with `rollback` or `use`, which `update` must not return to.
#[derive(Clone, Debug, PartialEq)]
pub struct SteppedBack {
    pub backend: Backend,
    pub publisher: String,
    pub tag: Tag,
    /// gfxup 0.1 noted none of these.
    pub identity: Option<Sha256>,
    pub commit: Option<String>,
    pub to: Option<Backend>,
}

impl State {
    /// Returns this state with the fields that belong to one profile taken from `own`.
    #[must_use]
    pub fn for_profile(self, own: Self) -> Self {
        Self { choices: own.choices, history: own.history, stepped_back: own.stepped_back, ..self }
    }

    /// Forgets the holds with these causes, as `--accept` asks.
    pub fn forget_holds(&mut self, causes: &[Cause]) {
        self.verdicts.retain(|verdict| {
            let is_rejection = [Expiry::Host, Expiry::Libraries].contains(&verdict.expiry);
            is_rejection || !causes.contains(&verdict.rejection.cause)
        });
    }

    /// Forgets the verdicts against a build that a profile has now made active. `workloads` are that profile's.
    pub fn clear_build(&mut self, build: BuildKey, workloads: &WorkloadKeys) {
        self.verdicts.retain(|verdict| {
            let is_own = verdict.workload.map_or(verdict.expiry != Expiry::Hold, |key| workloads.contains(key));
            !(verdict.build == Some(build) && is_own && verdict.expiry != Expiry::StaysBehind)
        });
    }

    pub fn remember(&mut self, verdict: PastVerdict) {
        self.verdicts.retain(|known| !known.has_same_keys(&verdict));
        self.verdicts.insert(0, verdict);
        self.verdicts.truncate(MOST_VERDICTS);
    }
}
