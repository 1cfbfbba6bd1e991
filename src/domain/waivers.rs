//! Says which objections a run lets pass. Wrong answers pass only if the user has accepted them by name.

use super::evidence::Objection;
use super::workload::Workload;
use crate::error::Cause;

/// The objections that do not stop a build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waivers {
    /// The causes that the user has accepted.
    pub accepted: Vec<Cause>,
    /// The causes that count against a build, but with which it is taken if nothing better works.
    pub tolerated: Vec<Cause>,
    /// Whether every cause but wrong answers is tolerated, because no build works now.
    pub is_last_resort: bool,
    /// Whether a model that was learnt from a shell may stay on its old build if it cannot be tried.
    pub may_leave_behind: bool,
}

impl Waivers {
    /// The active build is not given up because a changed host leaves it less context or offload.
    pub fn for_changed_host(accepted: &[Cause]) -> Self {
        Self { accepted: accepted.into(), tolerated: vec![Cause::NEEDS_MORE_MEMORY], ..Self::default() }
    }

    /// Returns whether no build may be taken while this workload cannot be tried.
    pub fn needs_trial_of(&self, workload: &Workload) -> bool {
        let is_waived = self.accepted.contains(&Cause::UNTRIED) || self.is_last_resort;
        let may_stay = self.may_leave_behind && !workload.is_guarded();
        !is_waived && !may_stay && workload.failure().is_none()
    }

    pub fn accepts(&self, objection: &Objection) -> bool {
        self.accepted.contains(&objection.cause)
    }

    pub fn lets_pass(&self, objection: &Objection) -> bool {
        self.accepts(objection) || self.tolerates(objection)
    }

    pub fn tolerates(&self, objection: &Objection) -> bool {
        !objection.is_about_answers() && (self.is_last_resort || self.tolerated.contains(&objection.cause))
    }
}
