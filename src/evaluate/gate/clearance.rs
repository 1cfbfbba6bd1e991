//! The proof that a build may be switched to.

use crate::domain::build::{BuildKey, Record};
use crate::domain::evidence::Objection;
use crate::domain::proof::Proof;
use crate::domain::standing::Standing;
use crate::domain::verdict::PastVerdict;
use crate::domain::workload::Workload;
use crate::evaluate::ProvenRecord;
use crate::label::Label;

/// That the workloads do not speak against a build. Only the gate can make one.
#[derive(Clone)]
pub struct Clearance {
    /// How each workload that was tried stands on the build.
    pub(super) standings: Vec<(Label, Standing)>,
    /// The workloads that the launcher goes on starting on their old build.
    pub(super) left_behind: Vec<Label>,
    /// The workloads that the owner gives up, since the build lacks one of their flags.
    pub(super) given_up: Vec<Label>,
    /// What would have held it back, had there been a better build.
    pub(super) concessions: Vec<Objection>,
}

/// A build that has passed the checks and the workloads. Nothing else can be activated.
pub struct Cleared {
    proven: ProvenRecord,
    clearance: Clearance,
}

impl Clearance {
    pub(super) fn empty() -> Self {
        Self { standings: Vec::new(), left_behind: Vec::new(), given_up: Vec::new(), concessions: Vec::new() }
    }

    /// For a build that the user asked not to have generate here. It meets the baselines once it does.
    pub fn unrun(proof: Proof) -> Option<Self> {
        (proof < Proof::Inference).then(Self::empty)
    }

    /// For a kept build that is named, given the workloads' verdicts on it. Wrong answers are not the owner's to choose.
    pub fn by_choice<'a>(verdicts: impl IntoIterator<Item = &'a PastVerdict>) -> Result<Self, Objection> {
        match verdicts.into_iter().map(|verdict| verdict.rejection.objection()).find(Objection::is_about_answers) {
            Some(wrong) => Err(wrong),
            None => Ok(Self::empty()),
        }
    }

    pub fn concessions(&self) -> &[Objection] {
        &self.concessions
    }

    pub fn passes(&self, workload: &Workload) -> bool {
        self.standings.iter().any(|(name, standing)| *name == workload.name && standing.failure.is_none())
    }

    pub fn gives_up(&self, workload: &Workload) -> bool {
        self.given_up.contains(&workload.name)
    }

    /// Gives each workload its standing on `build`, which is about to take the place of `active`.
    /// One that was not tried brings its reference along, so that the build can be held to that later.
    pub fn stage(&self, build: BuildKey, active: Option<BuildKey>, workloads: &mut [Workload]) {
        for workload in workloads {
            let stays = self.left_behind.contains(&workload.name)
                || active.is_some_and(|active| workload.stays_on(active).is_some());
            let has_own = workload.has_baseline_for(build);
            if let Some((_, standing)) = self.standings.iter().find(|(name, _)| *name == workload.name) {
                workload.stage(standing.clone());
            } else if !stays
                && !has_own
                && let Some(carried) = workload.standing().map(|now| now.carried_to(build))
            {
                workload.stage(carried);
            }
        }
    }
}

impl Cleared {
    pub fn new(proven: ProvenRecord, clearance: Clearance) -> Self {
        Self { proven, clearance }
    }

    pub fn record(&self) -> &Record {
        self.proven.record()
    }

    pub fn clearance(&self) -> &Clearance {
        &self.clearance
    }
}
