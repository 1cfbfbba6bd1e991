//! Holds a build to the workloads. `rule` has the rule for one workload, and this says what each verdict means for a switch.
//!
//! - A hold ends the examination, unless the workload was failing or stays on an old build anyway.
//! - A guarded workload that cannot be tried ends it too, and nothing changes.
//! - A model that was learnt from a shell and cannot be tried stays on its old build.

mod against_reference;
pub mod baseline;
mod clearance;
mod contender;
pub mod contest;
mod differences;
pub mod files;
mod pairs;
mod rule;
mod upkeep;

use std::collections::BTreeMap;
use std::time::Duration;

pub use clearance::{Clearance, Cleared};
pub use contender::{Contender, Doubt, Machine, NotPassed, Tried, WithoutStoppingServices};

use crate::checks::{Check, Name, Status};
use crate::domain::build::BuildKey;
use crate::domain::candidate::Expiry;
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::question::Question;
use crate::domain::script::{Job, Script};
use crate::domain::standing::{Failing, Reference, Standing};
use crate::domain::waivers::Waivers;
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::freshness;
use crate::label::Label;
use crate::trial::subject::{Purpose, Request, Subject};
use against_reference::AgainstReference;
use pairs::PairedTrial;

pub struct Gate<'a> {
    pub machine: &'a dyn Machine,
    pub waivers: &'a Waivers,
    /// The build that is judged.
    pub build: &'a dyn Subject,
    pub others: Others<'a>,
    /// Earlier verdicts of the workloads on this build that still count.
    pub earlier: Vec<(Expiry, Label)>,
    pub findings: Findings,
}

/// The other builds, which can serve as a reference.
#[derive(Clone, Copy)]
pub struct Others<'a> {
    /// The active build, if it works and is not the one that is judged.
    pub active: Option<&'a dyn Subject>,
    pub kept: &'a dyn Fn(BuildKey) -> Option<Box<dyn Subject>>,
}

impl Others<'static> {
    /// With no other build, the baseline's answers alone are compared.
    pub const NONE: Self = Self { active: None, kept: &|_| None };
}

/// The gate's findings, besides its verdict.
#[derive(Default)]
pub struct Findings {
    pub rows: Vec<Check>,
    /// The objections that are recorded against the build although they do not hold it back.
    pub verdicts: Vec<(Expiry, Objection)>,
}

impl<'a> Gate<'a> {
    pub fn new(machine: &'a dyn Machine, waivers: &'a Waivers, build: &'a dyn Subject, others: Others<'a>) -> Self {
        Self { machine, waivers, build, others, earlier: Vec::new(), findings: Findings::default() }
    }

    /// Tries a build other than the active one on every workload.
    pub fn examine(&mut self, workloads: &mut [Workload]) -> Tried<Clearance> {
        // Missing files and flags are found with no model loaded, and so with no service stopped.
        for workload in workloads.iter() {
            if self.can_hold(workload)
                && let Err(why) = self.look_without_loading(workload)
            {
                return Err(self.noted(workload, why));
            }
        }
        let mut untried = match self.others.active {
            Some(active) => self.take_missing_baselines(active, workloads)?,
            None => BTreeMap::new(),
        };
        let mut clearance = Clearance::empty();
        for index in 0..workloads.len() {
            if self.is_left_out(&workloads[index]) {
                self.machine.tell(Event::LeftOut { workload: workloads[index].name.clone() });
                continue;
            }
            let result = match untried.remove(&workloads[index].name) {
                Some(why) => Err(NotPassed::untried(why)),
                None => {
                    self.announce(workloads, index);
                    self.try_workload(&mut workloads[index], self.others, self.waivers, &mut clearance.concessions)
                }
            };
            let workload = &mut workloads[index];
            match result {
                Ok(standing) => clearance.standings.push((workload.name.clone(), standing)),
                Err(why) => self.go_on_despite(why, workload, &mut clearance)?,
            }
        }
        Ok(clearance)
    }

    /// Times a tiny model, for owners who have no workload that works. Only a clear loss holds the build back.
    pub fn time_miniature(&mut self, miniature: &Workload, active: &dyn Subject) -> Tried<()> {
        // The model needs so little memory that no service is stopped for it.
        let candidate = Contender { machine: &WithoutStoppingServices, workload: miniature, build: self.build };
        let script = Script { timed: Some(Job { prompt: 64, generated: 16 }), ..Script::default() };
        let request = Request { script, timing: Duration::from_millis(100), ..Request::new(Purpose::Timing) };
        let terms = rule::Terms::for_speed_alone(miniature.allowance());
        let mut trial = PairedTrial::new(candidate, Some(Contender { build: active, ..candidate }), terms);
        let result = trial.run(&request.only(Purpose::Timing, [Question::Text]));
        match result.map_err(|why| self.noted(miniature, why)) {
            Ok(passed) => self.add_row(Name::Speed, miniature, passed.timings),
            Err(NotPassed::Undecided(..)) => {}
            Err(why) => return Err(why),
        }
        Ok(())
    }

    /// Returns how the workload would stand on this build. The objections that `waivers` only tolerate are added to
    /// `concessions`.
    fn try_workload(
        &mut self,
        workload: &mut Workload,
        others: Others,
        waivers: &Waivers,
        concessions: &mut Vec<Objection>,
    ) -> Tried<Standing> {
        let tried = workload.clone();
        let candidate = Contender { machine: self.machine, workload: &tried, build: self.build };
        let (Some(reference), Some(baseline)) = (tried.reference(), freshness::baseline(&tried)) else {
            let (standing, evidence) = baseline::take(candidate)?;
            self.add_row(Name::Model, &tried, evidence);
            return Ok(standing);
        };
        let mut waived = self.interface_objections(&tried)?;
        // A line with a flag that the build lacks cannot be started, whatever is waived.
        if let Some(objection) = waived.iter().find(|one| one.cause == Cause::UNKNOWN_FLAG || !waivers.lets_pass(one)) {
            return Err(NotPassed::Held(objection.clone()));
        }

        let mut trial = AgainstReference {
            candidate,
            reference: reference.clone(),
            baseline: baseline.clone(),
            waivers,
            has_failed_before: self.earlier.contains(&(Expiry::FailedOnce, tried.name.clone())),
        };
        let kept = if reference.build == self.build.build() { None } else { (others.kept)(reference.build) };
        let active = if self.can_hold(&tried) { others.active } else { None };
        let result = trial.run(kept.as_deref(), active);
        workload.standings[0].reference = Some(trial.into_reference());
        let (passed, standing) = result?;

        waived.extend(passed.waived);
        for objection in waived.into_iter().map(|objection| objection.of(&tried)) {
            if waivers.accepts(&objection) {
                self.machine.tell(Event::Waived(objection));
            } else {
                concessions.push(objection);
            }
        }
        if !passed.costs.is_empty() {
            self.machine.tell(Event::Costlier(Objection::new(Cause::NEEDS_MORE_MEMORY, passed.costs).of(&tried)));
        }
        self.add_row(Name::Model, &tried, passed.distances);
        self.add_row(Name::Speed, &tried, passed.timings.clone());
        self.machine.tell(Event::Passed { workload: tried.name.clone(), evidence: passed.timings });
        Ok(standing)
    }

    /// Decides whether a workload that did not pass keeps the build out.
    fn go_on_despite(
        &mut self,
        not_passed: NotPassed,
        workload: &mut Workload,
        clearance: &mut Clearance,
    ) -> Tried<()> {
        let name = workload.name.clone();
        let stays = self.others.active.is_some_and(|active| workload.stays_on(active.build()).is_some());
        let may_stay = self.waivers.may_leave_behind && !workload.is_guarded();
        match not_passed {
            NotPassed::Error(error) => return Err(error.into()),
            NotPassed::Held(why) if stays => self.findings.verdicts.push((Expiry::StaysBehind, why.of(workload))),
            NotPassed::Held(why) if why.cause == Cause::UNKNOWN_FLAG && self.waivers.accepts(&why) => {
                self.machine.tell(Event::Waived(why.of(workload)));
                // A service would still start the line, so it must not be forgotten.
                if workload.unit.is_none() {
                    clearance.given_up.push(name);
                }
            }
            NotPassed::Held(why) if self.blocks_nothing(workload, &why) => {
                let why = why.of(workload);
                self.findings.rows.push(row(Status::Warning, &why));
                if workload.failure().is_none() && !is_fault_of_line(&why.cause) {
                    clearance.concessions.push(why.clone());
                } else {
                    self.machine.tell(Event::Failing(why.clone()));
                }
                clearance.standings.push((name, failing(workload, self.build, why)));
            }
            NotPassed::Held(why) if self.waivers.tolerates(&why) => clearance.concessions.push(why.of(workload)),
            NotPassed::Undecided(..) if stays || workload.failure().is_some() => {}
            NotPassed::Undecided(Doubt::Untried, why) if self.waivers.accepted.contains(&Cause::UNTRIED) => {
                self.machine.tell(Event::Untried(why.of(workload)));
            }
            NotPassed::Undecided(Doubt::Untried, why) if may_stay => self.leave_behind(workload, why, clearance),
            NotPassed::Undecided(_, why) if self.waivers.is_last_resort => clearance.concessions.push(why.of(workload)),
            not_passed => return Err(self.noted(workload, not_passed)),
        }
        Ok(())
    }

    /// Returns whether a failure is harmless because the workload does not pass today either. Newly wrong answers are
    /// never harmless, since they are worse than a crash.
    fn blocks_nothing(&self, workload: &Workload, why: &Objection) -> bool {
        match workload.failure() {
            Some(known) => known.is_about_answers() || !why.is_about_answers(),
            None => freshness::baseline(workload).is_none() && !why.is_about_answers(),
        }
    }

    fn leave_behind(&self, workload: &mut Workload, why: Objection, clearance: &mut Clearance) {
        let Some(active) = self.others.active.map(|active| active.build()) else {
            return self.machine.tell(Event::Untried(why.of(workload)));
        };
        if workload.reference().is_none() {
            workload.set_standing(Standing {
                reference: Some(Reference::without_baseline(active)),
                ..Standing::untried(active)
            });
        }
        clearance.left_behind.push(workload.name.clone());
        self.machine.tell(Event::LeftBehind(why.of(workload)));
    }

    fn is_left_out(&self, workload: &Workload) -> bool {
        workload.is_spare() && self.machine.is_short_of_time()
    }

    /// Returns whether the workload can hold this build back.
    fn can_hold(&self, workload: &Workload) -> bool {
        workload.failure().is_none()
            && self.others.active.is_none_or(|active| workload.stays_on(active.build()).is_none())
    }

    fn look_without_loading(&self, workload: &Workload) -> Tried<()> {
        let moved = self.changed_interface(workload)?.into_iter().filter(|one| counts(workload, one));
        if let Some(objection) = moved.into_iter().find(|one| !self.waivers.lets_pass(one)) {
            return Err(NotPassed::Held(objection));
        }
        match self.machine.inspect(workload) {
            Err(why) if self.waivers.needs_trial_of(workload) => Err(NotPassed::untried(why)),
            _ => Ok(()),
        }
    }

    /// Returns the changes in `--help` that count against the build, and warns of the others.
    fn interface_objections(&self, workload: &Workload) -> Tried<Vec<Objection>> {
        let (objections, warnings): (Vec<_>, Vec<_>) =
            self.changed_interface(workload)?.into_iter().partition(|one| counts(workload, one));
        for warning in warnings {
            self.machine.tell(Event::DefaultMoved(warning.of(workload)));
        }
        Ok(objections)
    }

    fn changed_interface(&self, workload: &Workload) -> Tried<Vec<Objection>> {
        let Some(baseline) = freshness::baseline(workload) else { return Ok(Vec::new()) };
        Ok(differences::of_interface(&baseline.interface, &self.build.interface(workload)?))
    }

    fn announce(&self, workloads: &[Workload], index: usize) {
        let seconds_left = workloads[index..].iter().map(seconds_for_a_pair).sum();
        let workload = workloads[index].name.clone();
        self.machine.tell(Event::Trying { workload, place: index + 1, count: workloads.len(), seconds_left });
    }

    fn add_row(&mut self, name: Name, workload: &Workload, evidence: Vec<Evidence>) {
        if !evidence.is_empty() {
            self.findings.rows.push(Check::of_workload(name, Status::Ok, Some(workload.name.clone()), evidence));
        }
    }

    /// Names the workload in `not_passed`, and adds that to the findings.
    fn noted(&mut self, workload: &Workload, not_passed: NotPassed) -> NotPassed {
        match not_passed {
            NotPassed::Held(why) => {
                let why = why.of(workload);
                self.findings.rows.push(row(Status::Failed, &why));
                NotPassed::Held(why)
            }
            NotPassed::Undecided(doubt, why) => {
                let why = why.of(workload);
                self.findings.rows.push(row(Status::Unknown, &why));
                if doubt == Doubt::FailedOnce {
                    self.findings.verdicts.push((Expiry::FailedOnce, why.clone()));
                }
                NotPassed::Undecided(doubt, why)
            }
            error @ NotPassed::Error(_) => error,
        }
    }
}

/// Returns the standing of a workload that fails on `build`. Its reference is kept for when the model or the build is
/// fixed.
pub fn failing(workload: &Workload, build: &dyn Subject, why: Objection) -> Standing {
    let standing =
        workload.standing().map_or(Standing::untried(build.build()), |known| known.carried_to(build.build()));
    let failure = Failing { why: why.of(workload), stamp: Some(freshness::stamp(workload)) };
    Standing { setup: Some(build.setup()), failure: Some(failure), ..standing }
}

/// Returns whether an objection counts for this workload. A changed default only matters where clients rely on the
/// address.
fn counts(workload: &Workload, objection: &Objection) -> bool {
    objection.cause != Cause::DEFAULT_CHANGED || workload.is_guarded()
}

/// Whether a line that fails for this cause asks for something that a later release may have.
pub fn may_need_newer_build(cause: &Cause) -> bool {
    [Cause::UNKNOWN_FLAG, Cause::UNKNOWN_MODEL_ARCHITECTURE, Cause::MODEL_BUILD_MISMATCH].contains(cause)
}

/// Returns whether the line would fail in this way on a sound build too.
fn is_fault_of_line(cause: &Cause) -> bool {
    may_need_newer_build(cause) || *cause == Cause::MISSING_MODEL
}

fn row(status: Status, why: &Objection) -> Check {
    let name = if why.cause == Cause::SLOWER { Name::Speed } else { Name::Model };
    Check::of_workload(name, status, why.workload.clone(), why.evidence.clone()).because(why.cause.clone())
}

fn seconds_for_a_pair(workload: &Workload) -> Option<u64> {
    Some((workload.measured()?.seconds * 2.0).ceil() as u64)
}
