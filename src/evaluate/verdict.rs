//! How a trial ends. Only a rejection leads to another build.

use crate::build::Failure;
use crate::candidate::Lasting;
use crate::cause::Cause;
use crate::checks::{Fault, Proven};
use crate::error::{Blame, Error};
use crate::hint::Hint;

/// A passing kind of failure on this many days running is the active build's own.
pub const BAD_DAYS: usize = 3;

pub enum Verdict {
    Passed(Box<Proven>),
    Rejected(Grounds),
    Undecided(Obstacle),
}

pub struct Grounds {
    pub cause: Cause,
    pub detail: String,
    pub lasting: Lasting,
    /// Whether it works, and only lacks what `--require` names.
    pub is_demand: bool,
    /// What packages might supply.
    pub missing: Vec<String>,
    pub hints: Vec<Hint>,
}

pub struct Obstacle {
    pub error: Error,
    /// Whether it counts towards `BAD_DAYS`.
    pub is_bad_day: bool,
}

impl Grounds {
    pub fn new(cause: Cause, detail: String) -> Self {
        let libraries = [Cause::MISSING_LIBRARY, Cause::SYMBOL_MISMATCH, Cause::GLIBC_TOO_OLD, Cause::BUILD_FAILED];
        let lasting = if libraries.contains(&cause) { Lasting::Libraries } else { Lasting::Host };
        Self { cause, detail, lasting, is_demand: false, missing: Vec::new(), hints: Vec::new() }
    }

    pub fn failure(&self) -> Failure {
        Failure { cause: self.cause.clone(), detail: self.detail.clone() }
    }

    /// As opposed to what was asked of it this time, or to a moment that nobody could vouch for.
    pub fn is_about_the_build(&self) -> bool {
        !self.is_demand && (self.lasting != Lasting::ThisRun || !self.missing.is_empty())
    }

    pub fn is_suppliers_fault(&self) -> bool {
        [Cause::CHECKSUM_MISMATCH, Cause::NO_CANDIDATE, Cause::NO_CHECKSUM].contains(&self.cause)
    }

    /// An error is grounds for a rejection only if it is the candidate's fault.
    pub fn of(error: Error) -> Result<Self, Error> {
        let grounds = Self { hints: error.hints.clone(), ..Self::new(error.cause.clone(), error.message.clone()) };
        match error.blame {
            Blame::Build => Ok(grounds),
            Blame::Supplier => Ok(Self { lasting: Lasting::ThisRun, ..grounds }),
            Blame::Network | Blame::Machine | Blame::Input => Err(error),
        }
    }
}

/// What is known beside the failure itself.
#[derive(Clone, Copy, Debug)]
pub enum Standing {
    /// With the number of earlier days, in a row, on which it failed in a passing way.
    Active {
        bad_days: usize,
    },
    /// Nobody has been asked yet.
    Witnessed,
    /// The witness passed, and the candidate has failed again.
    Singled,
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Full,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Reject,
    RejectForThisRun,
    AskWitness,
    Undecided,
    /// Undecided, and counted against the active build.
    BadDay,
}

pub fn rule(fault: Fault, standing: Standing, memory: Memory) -> Ruling {
    match (fault, standing) {
        (Fault::Build, _) | (Fault::Passing, Standing::Singled) => Ruling::Reject,
        (Fault::Passing, Standing::Witnessed) => Ruling::AskWitness,
        // Another program has the memory, which no number of days makes the build's fault.
        _ if memory == Memory::Full => Ruling::Undecided,
        (Fault::Passing, Standing::Active { bad_days }) if bad_days + 1 >= BAD_DAYS => Ruling::Reject,
        (Fault::Passing, Standing::Active { .. }) => Ruling::BadDay,
        (Fault::Passing | Fault::Hasty, Standing::Alone) => Ruling::RejectForThisRun,
        (Fault::Hasty | Fault::Untestable | Fault::Ours, _) => Ruling::Undecided,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_moment_is_no_verdict() {
        use {Fault::*, Memory::*, Ruling::*, Standing::*};
        for (fault, standing, memory, ruling) in [
            (Build, Active { bad_days: 0 }, Full, Reject),
            (Passing, Active { bad_days: 0 }, Free, BadDay),
            (Passing, Active { bad_days: 1 }, Free, BadDay),
            (Passing, Active { bad_days: 2 }, Free, Reject),
            (Passing, Active { bad_days: 2 }, Full, Undecided),
            (Passing, Witnessed, Full, AskWitness),
            (Passing, Singled, Free, Reject),
            (Passing, Alone, Full, Undecided),
            (Passing, Alone, Free, RejectForThisRun),
            (Hasty, Active { bad_days: 2 }, Free, Undecided),
            (Hasty, Witnessed, Free, Undecided),
            (Hasty, Alone, Free, RejectForThisRun),
            (Ours, Alone, Free, Undecided),
            (Ours, Singled, Free, Undecided),
            (Untestable, Active { bad_days: 2 }, Free, Undecided),
        ] {
            assert_eq!(rule(fault, standing, memory), ruling, "{fault:?} {standing:?} {memory:?}");
        }
    }
}
