//! Records what a run has learnt of each candidate so far, from which `select` works out the next step.

use super::ListingError;
use crate::domain::candidate::Candidate;
use crate::domain::evidence::Objection;
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::error::{Cause, Error};

/// The result of trying one candidate. An undecided trial has no outcome, because it ends the run.
#[derive(Clone, Debug)]
pub enum Outcome {
    Passed(Merits),
    Rejected(Cause),
    /// The build works, but would cost the user something.
    Held,
    /// The build was not tried, because an earlier run's verdict still counts.
    Recalled(Cause),
    /// The files of a kept build are not the ones that were installed.
    Damaged,
    /// The build's download failed, or its folder is gone.
    Unreachable(Option<Error>),
    /// The candidate turned out to be this one, which the store knows.
    Identified(Box<Candidate>),
    /// A dry run has listed the candidate without trying it.
    Untried,
}

/// What a passing build has to offer.
#[derive(Clone, Debug, Default)]
pub struct Merits {
    pub facts: Facts,
    pub flaws: Vec<Flaw>,
    /// The miniatures that it cannot run at all.
    pub refused_cases: Vec<String>,
    /// Whether it has been tried on the workloads, which happens only if it is otherwise worth taking.
    pub was_tried: bool,
    /// A workload's objection that lets the build be taken only if nothing better works.
    pub concession: Option<Objection>,
}

#[derive(Default)]
pub struct History {
    pub trials: Vec<(Candidate, Outcome)>,
    pub listing_errors: Vec<ListingError>,
}

impl History {
    pub fn record(&mut self, candidate: Candidate, outcome: Outcome) {
        self.trials.retain(|(known, _)| !known.is(&candidate));
        self.trials.push((candidate, outcome));
    }

    /// Records that the workloads do not hold back a candidate that has passed the checks.
    pub fn record_trial(&mut self, candidate: &Candidate, concession: Option<&Objection>) {
        if let Some((_, Outcome::Passed(merits))) = self.trials.iter_mut().find(|(known, _)| known.is(candidate)) {
            merits.was_tried = true;
            merits.concession = concession.cloned();
        }
    }

    pub fn outcome(&self, candidate: &Candidate) -> Option<&Outcome> {
        self.trials.iter().find(|(known, _)| known.is(candidate)).map(|(_, outcome)| outcome)
    }

    /// Forgets the builds that passed in an earlier search. Their files went with that search, so they would have to be
    /// tried again.
    pub fn forget_passes(&mut self) {
        self.trials.retain(|(_, outcome)| !matches!(outcome, Outcome::Passed(_)));
    }
}
