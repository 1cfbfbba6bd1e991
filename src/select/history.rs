//! What a run has learnt so far.

use super::Gap;
use crate::candidate::Candidate;
use crate::cause::Cause;
use crate::checks::{Facts, Flaw};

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
    /// Its download failed.
    Unreachable,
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
    pub workout: Workout,
}

/// How it did on the user's own work, which is found out only for a build that is otherwise worth taking.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Workout {
    Due,
    #[default]
    Passed,
    Failed(Cause, String),
}

#[derive(Default)]
pub struct History {
    pub trials: Vec<(Candidate, Outcome)>,
    pub gaps: Vec<Gap>,
}

impl History {
    pub fn record(&mut self, candidate: Candidate, outcome: Outcome) {
        self.trials.retain(|(known, _)| !known.is(&candidate));
        self.trials.push((candidate, outcome));
    }

    pub fn note(&mut self, candidate: &Candidate, workout: Workout) {
        if let Some((_, Outcome::Passed(merits))) = self.trials.iter_mut().find(|(known, _)| known.is(candidate)) {
            merits.workout = workout;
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
