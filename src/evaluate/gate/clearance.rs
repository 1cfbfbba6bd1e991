//! The types that let a build become active. The store accepts only a `Cleared`, and only the gate can make its
//! `Clearance`.

use crate::domain::build::{BuildKey, Record};
use crate::domain::evidence::Objection;
use crate::domain::proof::Proof;
use crate::domain::standing::Standing;
use crate::domain::verdict::PastVerdict;
use crate::domain::workload::Workload;
use crate::evaluate::ProvenRecord;
use crate::label::Label;

/// Shows that no workload speaks against a build.
#[derive(Clone)]
pub struct Clearance {
    /// How each workload that was tried stands on the build.
    pub(super) standings: Vec<(Label, Standing)>,
    /// The workloads that the launcher goes on starting on their old build.
    pub(super) left_behind: Vec<Label>,
    /// The workloads that the owner gives up, since the build lacks one of their flags.
    pub(super) given_up: Vec<Label>,
    /// The objections that would have held the build back, had there been a better one.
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

    /// Clears a build that the user asked gfxup not to run a model on. It is held to the baselines once it has been
    /// proven.
    pub fn unrun(proof: Proof) -> Option<Self> {
        (proof < Proof::Inference).then(Self::empty)
    }

    /// Clears a kept build that the owner has named, unless one of the workloads' `verdicts` found its answers wrong.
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

    /// Gives each workload its standing on `build`, which is about to take the place of `active`. A workload that was
    /// not tried keeps its reference, so that the build can be compared with that later.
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
