//! Searches for a build. It takes the steps that `select` names, until `select` names a build to take or has none.

use super::effects::{Attempt, Effects, Passed};
use super::measure::measure;
use crate::checks::Check;
use crate::domain::build::{BuildFailure, Origin, Record};
use crate::domain::candidate::{Candidate, Expiry, Rejection};
use crate::domain::event::{Event, NotTaken, Repair};
use crate::domain::evidence::Objection;
use crate::domain::workload::Workload;
use crate::error::{Blame, Problem, Result};
use crate::evaluate::gate::Clearance;
use crate::publisher::Tag;
use crate::select::{self, Aim, History, ListingError, Outcome, Situation, Step};

pub struct Search<E> {
    pub effects: E,
    pub history: History,
    /// The checks to show. They are those of the build that was taken, or until then those of the last one that was
    /// tried.
    pub checks: Vec<Check>,
    has_taken: bool,
}

/// The build that a search has found.
pub struct Winner<B> {
    pub passed: Passed<B>,
    clearance: Clearance,
    /// The flawed builds that it was preferred to.
    outdid: Vec<(Candidate, Rejection)>,
}

/// A build that has passed the checks in this search. `candidate` is the name by which `select` knows it.
struct Entry<B> {
    candidate: Candidate,
    passed: Passed<B>,
}

impl<B> Winner<B> {
    pub fn passes(&self, workload: &Workload) -> bool {
        self.clearance.passes(workload)
    }
}

impl<E: Effects> Search<E> {
    pub fn new(effects: E) -> Self {
        Self { effects, history: History::default(), checks: Vec::new(), has_taken: false }
    }

    /// Returns the best build for `aim`, if any passes. An undecided trial is an error, which ends the run.
    pub fn find(&mut self, aim: Aim) -> Result<Option<Winner<E::Build>>> {
        self.history.forget_passes();
        let mut entries: Vec<Entry<E::Build>> = Vec::new();
        loop {
            let situation = self.effects.situation(aim)?;
            match select::next(&situation, self.effects.offers(), &self.history) {
                Step::Try(candidate) => {
                    if let Some(passed) = self.attempt(&situation, &candidate)? {
                        entries.push(Entry { candidate, passed });
                    }
                }
                Step::Recall(candidate, rejection, how) => {
                    self.history.record(candidate, Outcome::Recalled(rejection.cause.clone()));
                    self.tell(Event::NotTaken { rejection, how, was_found_earlier: true });
                }
                Step::Measure(candidate) => {
                    if let Some(entry) = take_entry(&mut entries, &candidate) {
                        entries.extend(self.measure(&situation, entry)?);
                    }
                }
                Step::Hold(candidate, objection) => {
                    if let Some(entry) = take_entry(&mut entries, &candidate) {
                        self.hold(&situation, entry, &objection)?;
                    }
                }
                Step::Report(failure) => self.report(&situation, failure)?,
                Step::Take(candidate, others) => {
                    let passed_over = self.pass_over(others);
                    let outdid = if aim == Aim::Install { passed_over } else { Vec::new() };
                    let Some(Entry { mut passed, .. }) = take_entry(&mut entries, &candidate) else { return Ok(None) };
                    return Ok(passed.clearance.take().map(|clearance| Winner { passed, clearance, outdid }));
                }
                Step::End => return Ok(None),
            }
        }
    }

    /// Tells why each of the other builds that passed is not taken.
    fn pass_over(&self, others: Vec<(Candidate, Objection)>) -> Vec<(Candidate, Rejection)> {
        let mut rejections = Vec::new();
        for (candidate, why) in others {
            let rejection = self.effects.rejection(&candidate, &why);
            self.not_taken(rejection.clone(), NotTaken::PassedOver);
            rejections.push((candidate, rejection));
        }
        rejections
    }

    /// Makes the winner the active build.
    pub fn take(&mut self, winner: Winner<E::Build>) -> Result<Record> {
        let Winner { passed, clearance, outdid } = winner;
        for concession in clearance.concessions() {
            self.tell(Event::Waived(concession.clone()));
        }
        let checks = passed.checks.clone();
        let was_staged = passed.candidate.record().is_none();
        let record = self.effects.activate(passed, clearance)?;
        self.checks = checks;
        self.has_taken = true;
        if was_staged {
            // A fresh copy of a deleted build gets the id that was found damaged.
            self.history.trials.retain(|(known, _)| known.record().is_none_or(|old| old.build.id != record.build.id));
        }
        let situation = self.effects.situation(Aim::Install)?;
        for (other, rejection) in &outdid {
            self.remember(&situation, other, rejection, Expiry::Outdone)?;
        }
        Ok(record)
    }

    pub fn tell(&self, event: Event) {
        self.effects.machine().tell(event);
    }

    fn attempt(&mut self, situation: &Situation, candidate: &Candidate) -> Result<Option<Passed<E::Build>>> {
        let is_repair = situation.is_repairing(candidate);
        let (outcome, passed) = match self.effects.attempt(situation, candidate, &[])? {
            Attempt::Passed(passed) => {
                self.show(&passed.checks);
                (Outcome::Passed(passed.merits.clone()), Some(*passed))
            }
            Attempt::Rejected(known, reason, checks) => {
                self.show(&checks);
                if is_repair {
                    self.tell(Event::Repair(Repair::Broken { detail: reason.detail.clone() }));
                }
                let rejection = known.rejection(reason.cause.clone(), reason.detail);
                let expiry = if known.origin() == Origin::Adopted { Expiry::ThisRun } else { reason.expiry };
                self.remember(situation, &known, &rejection, expiry)?;
                self.not_taken(rejection, NotTaken::Rejected);
                (Outcome::Rejected(reason.cause), None)
            }
            Attempt::Undecided(known, error, checks) => {
                self.show(&checks);
                self.effects.postpone(&known);
                return Err(error.map_problem(|problem| Problem::NotProven { build: known.title(), problem }));
            }
            Attempt::Damaged(checksum) => {
                if is_repair {
                    self.tell(Event::Repair(Repair::Damaged { detail: checksum.detail.to_string() }));
                    self.checks = vec![*checksum];
                }
                (Outcome::Damaged, None)
            }
            Attempt::Identified(known) => (Outcome::Identified(known), None),
            Attempt::Unreachable(error) => {
                self.effects.postpone(candidate);
                (Outcome::Unreachable(error), None)
            }
        };
        self.history.record(candidate.clone(), outcome);
        Ok(passed)
    }

    /// Tries a build on the workloads. Returns its entry, unless they hold it back.
    fn measure(&mut self, situation: &Situation, mut entry: Entry<E::Build>) -> Result<Option<Entry<E::Build>>> {
        let result = measure(&mut self.effects, situation, &self.history, &mut entry.passed);
        self.show(&entry.passed.checks);
        match result {
            Ok(Ok(clearance)) => {
                self.history.record_trial(&entry.candidate, clearance.concessions().first());
                entry.passed.clearance = Some(clearance);
                Ok(Some(entry))
            }
            Ok(Err(objection)) => {
                self.hold(situation, entry, &objection)?;
                Ok(None)
            }
            Err(error) => {
                self.effects.postpone(&entry.passed.candidate);
                Err(error)
            }
        }
    }

    fn hold(&mut self, situation: &Situation, entry: Entry<E::Build>, objection: &Objection) -> Result<()> {
        let Entry { candidate, passed } = entry;
        self.history.record(candidate, Outcome::Held);
        let rejection = self.effects.rejection(&passed.candidate, objection);
        self.show(&passed.checks);
        self.remember(situation, &passed.candidate, &rejection, Expiry::Hold)?;
        match passed.candidate.record() {
            Some(active) if situation.is_active(&passed.candidate) => {
                let failure = BuildFailure { cause: rejection.cause.clone(), detail: rejection.detail.clone() };
                self.effects.mark_failed(active, failure)?;
                self.tell(Event::Repair(Repair::Broken { detail: rejection.detail.clone() }));
                self.not_taken(rejection, NotTaken::Rejected);
            }
            _ => self.not_taken(rejection, NotTaken::Held),
        }
        Ok(())
    }

    /// Notes why a publisher offers nothing. A fault of the user's own input or disk ends the run.
    fn report(&mut self, situation: &Situation, failure: ListingError) -> Result<()> {
        self.history.listing_errors.push(failure.clone());
        match failure.error.blame {
            Blame::Machine | Blame::Input => return Err(failure.error),
            Blame::Network => self.effects.warn_of_outage(&failure),
            Blame::Build | Blame::Supplier => {
                let rejection = Rejection {
                    publisher: failure.publisher,
                    tag: situation.choices.tag.clone().unwrap_or(Tag::of_build(None)),
                    asset: String::new(),
                    cause: failure.error.cause.clone(),
                    detail: failure.error.to_string(),
                    workload: None,
                    evidence: Vec::new(),
                };
                self.not_taken(rejection, NotTaken::Rejected);
            }
        }
        Ok(())
    }

    fn remember(
        &mut self,
        situation: &Situation,
        candidate: &Candidate,
        rejection: &Rejection,
        expiry: Expiry,
    ) -> Result<()> {
        // The trial may have changed the host or the workloads, which the verdict is filed under.
        if let Some(verdict) = self.effects.situation(situation.aim)?.verdict(candidate, expiry, rejection) {
            self.effects.remember(verdict)?;
        }
        Ok(())
    }

    fn not_taken(&self, rejection: Rejection, how: NotTaken) {
        self.tell(Event::NotTaken { rejection, how, was_found_earlier: false });
    }

    fn show(&mut self, checks: &[Check]) {
        if !self.has_taken && !checks.is_empty() {
            self.checks = checks.into();
        }
    }
}

fn take_entry<B>(entries: &mut Vec<Entry<B>>, candidate: &Candidate) -> Option<Entry<B>> {
    entries.extract_if(.., |entry| entry.candidate.is(candidate)).next()
}
