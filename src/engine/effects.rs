//! Everything that a search can do to the machine. `RealEffects` does it for real, and the unit tests simulate it.

use crate::checks::Check;
use crate::domain::build::{BuildFailure, Record};
use crate::domain::candidate::{Candidate, Rejection};
use crate::domain::evidence::Objection;
use crate::domain::proof::Proof;
use crate::domain::verdict::PastVerdict;
use crate::domain::workload::Workload;
use crate::error::{Error, Result};
use crate::evaluate::RejectReason;
use crate::evaluate::gate::{Clearance, Machine};
use crate::publisher::Offers;
use crate::select::{Aim, ListingError, Merits, Situation};
use crate::trial::subject::Subject;

pub trait Effects {
    /// The data that is needed to run and to activate a build that has passed the checks.
    type Build;

    fn situation(&self, aim: Aim) -> Result<Situation>;
    fn offers(&self) -> &dyn Offers;
    fn machine(&self) -> &dyn Machine;
    fn describe(&self, objection: &Objection) -> String;

    fn rejection(&self, candidate: &Candidate, objection: &Objection) -> Rejection {
        let Objection { cause, workload, evidence } = objection.clone();
        Rejection { workload, evidence, ..candidate.rejection(cause, self.describe(objection)) }
    }

    /// Warns that a publisher could not be reached.
    fn warn_of_outage(&self, outage: &ListingError);

    /// Gets a candidate's files and runs the checks, under any ordering that is not excluded.
    fn attempt(
        &mut self,
        situation: &Situation,
        candidate: &Candidate,
        excluded_orderings: &[String],
    ) -> Result<Attempt<Self::Build>>;
    fn subject(&self, passed: &Passed<Self::Build>) -> Box<dyn Subject>;
    /// Returns `None` if the build's files or its GPUs are gone.
    fn kept_subject(&self, record: &Record) -> Option<Box<dyn Subject>>;

    /// Returns the workloads, with the most recently used first.
    fn workloads(&self) -> Result<Vec<Workload>>;
    fn save_workloads(&mut self, workloads: Vec<Workload>) -> Result<()>;
    /// Returns a tiny model to time, unless the miniatures are turned off.
    fn miniature(&mut self) -> Result<Option<Workload>>;

    /// Stores a verdict, so that a nightly job does not fetch the same gigabyte again.
    fn remember(&mut self, verdict: PastVerdict) -> Result<()>;
    /// Keeps a candidate's download for the next run.
    fn postpone(&mut self, candidate: &Candidate);
    /// Notes that a kept build fails a workload.
    fn mark_failed(&mut self, record: &Record, failure: BuildFailure) -> Result<()>;
    /// Moves a build into the store, if it is not there yet, and switches to it.
    fn activate(&mut self, passed: Passed<Self::Build>, clearance: Clearance) -> Result<Record>;
}

pub enum Attempt<B> {
    Passed(Box<Passed<B>>),
    /// The candidate carries all that was learnt of it on the way.
    Rejected(Box<Candidate>, RejectReason, Vec<Check>),
    Undecided(Box<Candidate>, Error, Vec<Check>),
    /// A kept build whose files are not the ones that were installed.
    Damaged(Box<Check>),
    /// The candidate turned out to be this one, which the store knows.
    Identified(Box<Candidate>),
    /// The download failed, or the candidate's folder is gone.
    Unreachable(Option<Error>),
}

/// A build that has passed the checks.
pub struct Passed<B> {
    pub candidate: Candidate,
    pub merits: Merits,
    pub proof: Proof,
    /// The label of the library ordering under which it passed.
    pub ordering: String,
    pub checks: Vec<Check>,
    pub build: B,
    /// The gate sets this once the workloads have nothing against the build.
    pub clearance: Option<Clearance>,
}
