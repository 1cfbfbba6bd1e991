//! The proof that a build may be switched to.

use crate::domain::build::Record;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::proof::Proof;
use crate::domain::workload::{Change, Workload};
use crate::error::Cause;
use crate::evaluate::ProvenRecord;
use crate::host::Host;
use crate::label::Label;

/// That the workloads do not speak against a build. Only the gate can make one.
#[derive(Clone)]
pub struct Clearance {
    /// What becomes of each workload once the build is active.
    pub(super) changes: Vec<(Label, Change)>,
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
        Self { changes: Vec::new(), concessions: Vec::new() }
    }

    /// For a build that the user asked not to have generate here. It meets the baselines once it does.
    pub fn unrun(proof: Proof) -> Option<Self> {
        (proof < Proof::Inference).then(Self::empty)
    }

    /// For a kept build that the user names, which moves the baselines. Wrong answers are not theirs to choose.
    pub fn by_choice(
        record: &Record,
        active: Option<&Record>,
        workloads: &[Workload],
        host: &Host,
    ) -> Result<Self, Objection> {
        if let Some(spoilt) = workloads.iter().find(|workload| workload.wrong.contains(&record.setup(host))) {
            return Err(Objection::new(Cause::GARBAGE_OUTPUT, [Evidence::FoundWrong]).of(spoilt));
        }
        let moved = workloads.iter().filter(|_| active.is_none_or(|active| active.key() != record.key()));
        Ok(Self { changes: moved.map(|workload| (workload.name.clone(), Change::Untried)).collect(), ..Self::empty() })
    }

    pub fn concessions(&self) -> &[Objection] {
        &self.concessions
    }

    /// Notes on each workload what is to become of it when `record`'s build is active.
    pub fn stage(&self, record: &Record, workloads: &mut [Workload]) {
        for workload in workloads {
            let change = self.changes.iter().find(|(name, _)| *name == workload.name);
            workload.pending = change.map(|(_, change)| (record.key(), change.clone()));
        }
    }
}

impl Cleared {
    pub fn new(proven: ProvenRecord, clearance: Clearance) -> Self {
        Self { proven, clearance }
    }

    /// For going back on a switch: each workload gets back the baseline that this very build last met.
    #[must_use]
    pub fn undoing(mut self, workloads: &[Workload], host: &Host) -> Self {
        let setup = self.record().setup(host);
        for (name, change) in &mut self.clearance.changes {
            let previous =
                workloads.iter().find(|workload| workload.name == *name).and_then(|workload| workload.previous.clone());
            *change = previous.filter(|baseline| baseline.met_by == setup).map_or(Change::Untried, Change::Baseline);
        }
        self
    }

    pub fn record(&self) -> &Record {
        self.proven.record()
    }

    pub fn clearance(&self) -> &Clearance {
        &self.clearance
    }
}
