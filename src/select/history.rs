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
    /// The workloads' objections that let the build be taken only if nothing better works. This is `None` until the
    /// build has been tried on the workloads, which happens only if it is otherwise worth taking.
    pub concessions: Option<Vec<Objection>>,
}

impl Merits {
    pub fn concession(&self) -> Option<&Objection> {
        self.concessions.as_ref()?.first()
    }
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
    pub fn record_trial(&mut self, candidate: &Candidate, concessions: &[Objection]) {
        if let Some((_, Outcome::Passed(merits))) = self.trials.iter_mut().find(|(known, _)| known.is(candidate)) {
            merits.concessions = Some(concessions.into());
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
