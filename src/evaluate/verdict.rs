//! The verdict of the checks on a build. Only a rejection makes gfxup try another build.
//!
//! A failure is the build's own, or transient, or gfxup's or the machine's. The first kind rejects the build, and the
//! last never does. A transient failure rejects a candidate that fails twice while the active build passes, and rejects
//! the active build on its third day.

use super::Proven;
use super::proven_record::ProvenRecord;
use crate::checks::Fault;
use crate::clock;
use crate::domain::build::{BuildFailure, Record};
use crate::domain::candidate::Expiry;
use crate::error::{Blame, Cause, Error, Hint};
use crate::freshness;
use crate::host::{Host, Pressure};

/// The active build is rejected once it has failed in a transient way on this many days in a row.
pub const BAD_DAYS: usize = 3;

pub enum Verdict {
    Passed(Box<Proven>),
    Rejected(RejectReason),
    Undecided(Obstacle),
}

pub struct RejectReason {
    pub cause: Cause,
    pub detail: String,
    pub expiry: Expiry,
    /// Whether the build works, and only lacks something that `--require` names.
    pub is_demand: bool,
    /// The missing libraries and tools that system packages might supply.
    pub missing: Vec<String>,
    pub hints: Vec<Hint>,
}

pub struct Obstacle {
    pub error: Error,
    /// Whether the failure counts towards `BAD_DAYS`.
    pub is_bad_day: bool,
}

impl RejectReason {
    pub fn new(cause: Cause, detail: String) -> Self {
        let libraries = [Cause::MISSING_LIBRARY, Cause::SYMBOL_MISMATCH, Cause::GLIBC_TOO_OLD, Cause::BUILD_FAILED];
        let expiry = if libraries.contains(&cause) { Expiry::Libraries } else { Expiry::Host };
        Self { cause, detail, expiry, is_demand: false, missing: Vec::new(), hints: Vec::new() }
    }

    pub fn failure(&self) -> BuildFailure {
        BuildFailure { cause: self.cause.clone(), detail: self.detail.clone() }
    }

    /// Returns whether the rejection says something lasting about the build. One that comes from `--require` or from a
    /// doubtful moment does not.
    pub fn is_about_the_build(&self) -> bool {
        !self.is_demand && (self.expiry != Expiry::ThisRun || !self.missing.is_empty())
    }

    pub fn is_suppliers_fault(&self) -> bool {
        [Cause::CHECKSUM_MISMATCH, Cause::NO_CANDIDATE, Cause::NO_CHECKSUM].contains(&self.cause)
    }

    /// Turns an error into a rejection if it is the candidate's fault. Any other error is returned as it is.
    pub fn of(error: Error) -> Result<Self, Error> {
        let reason = Self { hints: error.hints.clone(), ..Self::new(error.cause.clone(), error.to_string()) };
        match error.blame {
            Blame::Build => Ok(reason),
            Blame::Supplier => Ok(Self { expiry: Expiry::ThisRun, ..reason }),
            Blame::Network | Blame::Machine | Blame::Input => Err(error),
        }
    }
}

/// The facts besides the failure itself that bear on a verdict.
#[derive(Clone, Copy, Debug)]
pub enum Circumstances {
    /// The build is the active one. `bad_days` counts the earlier days in a row on which it failed in a transient way.
    Active {
        bad_days: usize,
    },
    /// The build is a candidate, and there is a reference that has yet to be run.
    HasReference,
    /// The reference has passed, and the candidate has failed again.
    FailedAlone,
    NoReference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Reject,
    RejectForThisRun,
    RunReference,
    Undecided,
    /// There is no verdict, but the day counts against the active build.
    BadDay,
}

/// Decides what a failed check means for the build. All verdicts of the checks come from here.
pub fn rule(fault: Fault, cause: &Cause, circumstances: Circumstances, gpu: Pressure) -> Ruling {
    match (fault, circumstances) {
        (Fault::Build, _) => Ruling::Reject,
        // Another program has the GPU, which no number of days makes the build's fault.
        _ if gpu.could_explain(cause) => Ruling::Undecided,
        (Fault::Transient, Circumstances::FailedAlone) => Ruling::Reject,
        (Fault::Transient, Circumstances::HasReference) => Ruling::RunReference,
        (Fault::Transient, Circumstances::Active { bad_days }) if bad_days + 1 >= BAD_DAYS => Ruling::Reject,
        (Fault::Transient, Circumstances::Active { .. }) => Ruling::BadDay,
        (Fault::Transient | Fault::ShortTimeout, Circumstances::NoReference) => Ruling::RejectForThisRun,
        (Fault::ShortTimeout | Fault::Untestable | Fault::Ours, _) => Ruling::Undecided,
    }
}

impl Verdict {
    /// Applies the verdict to a kept build's record. Returns `None` if the verdict says nothing new about the build.
    pub fn record(&self, before: &Record, host: &Host) -> Option<Record> {
        match self {
            Self::Passed(proven) => Some(ProvenRecord::again(before, proven, host, &before.choices).record().clone()),
            Self::Rejected(reason) => {
                reason.is_about_the_build().then(|| freshness::failed(before, reason.failure(), host))
            }
            Self::Undecided(obstacle) => obstacle.is_bad_day.then(|| before.after_bad_day(clock::today())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_moment_is_no_verdict() {
        use {Circumstances::*, Fault::*, Pressure::*, Ruling::*};
        for (fault, circumstances, memory, ruling) in [
            (Build, Active { bad_days: 0 }, Full, Reject),
            (Transient, Active { bad_days: 0 }, Free, BadDay),
            (Transient, Active { bad_days: 1 }, Free, BadDay),
            (Transient, Active { bad_days: 2 }, Free, Reject),
            (Transient, Active { bad_days: 2 }, Full, Undecided),
            (Transient, Active { bad_days: 2 }, Crowded, Undecided),
            (Transient, HasReference, Free, RunReference),
            (Transient, HasReference, Crowded, Undecided),
            (Transient, FailedAlone, Full, Undecided),
            (Transient, FailedAlone, Free, Reject),
            (Transient, NoReference, Full, Undecided),
            (Transient, NoReference, Free, RejectForThisRun),
            (ShortTimeout, Active { bad_days: 2 }, Free, Undecided),
            (ShortTimeout, HasReference, Free, Undecided),
            (ShortTimeout, NoReference, Free, RejectForThisRun),
            (Ours, NoReference, Free, Undecided),
            (Ours, FailedAlone, Free, Undecided),
            (Untestable, Active { bad_days: 2 }, Free, Undecided),
        ] {
            assert_eq!(
                rule(fault, &Cause::OUT_OF_VRAM, circumstances, memory),
                ruling,
                "{fault:?} {circumstances:?} {memory:?}"
            );
        }
    }
}
