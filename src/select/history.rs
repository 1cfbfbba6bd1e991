//! What a run has learnt so far.

use super::ListingError;
use crate::domain::candidate::Candidate;
use crate::domain::evidence::Objection;
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::error::{Cause, Error};

/// A trial that was undecided is not among these: it ends the run.
#[derive(Clone, Debug)]
pub enum Outcome {
    Passed(Merits),
    Rejected(Cause),
    /// It works, but would cost the user something.
    Held,
    /// Passed over on the strength of an earlier run.
    Recalled(Cause),
    /// A kept build whose files are not the ones that were installed.
    Damaged,
    /// Its download failed, or its folder is gone.
    Unreachable(Option<Error>),
    /// A closer look showed it to be this one, which the store knows.
    Identified(Box<Candidate>),
    /// Only listed, by a run that changes nothing.
    Untried,
}

/// What a passing build has to offer.
#[derive(Clone, Debug, Default)]
pub struct Merits {
    pub facts: Facts,
    pub flaws: Vec<Flaw>,
    /// The miniatures that it cannot run at all.
    pub refused_cases: Vec<String>,
    pub workloads: WorkloadResult,
}

/// How it did on the user's own work, which is found out only for a build that is otherwise worth taking.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WorkloadResult {
    #[default]
    Due,
    Passed,
    /// It is taken only if nothing better works.
    Conceded(Objection),
    Held(Objection),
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

    pub fn note(&mut self, candidate: &Candidate, result: WorkloadResult) {
        if let Some((_, Outcome::Passed(merits))) = self.trials.iter_mut().find(|(known, _)| known.is(candidate)) {
            merits.workloads = result;
        }
    }

    pub fn outcome(&self, candidate: &Candidate) -> Option<&Outcome> {
        self.trials.iter().find(|(known, _)| known.is(candidate)).map(|(_, outcome)| outcome)
    }

    /// Once a build is taken, the others that passed are gone, and would have to be tried again.
    pub fn forget_passes(&mut self) {
        self.trials.retain(|(_, outcome)| !matches!(outcome, Outcome::Passed(_)));
    }
}
