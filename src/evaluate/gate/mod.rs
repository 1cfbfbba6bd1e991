//! Holds a build to the workloads' baselines. What could not be tried changes nothing.

mod baseline;
mod clearance;
mod comparison;
mod differences;
pub mod files;
mod trial;
mod upkeep;

pub use baseline::take as take_baseline;
pub use clearance::{Clearance, Cleared};
pub use trial::{AsItIs, Flow, Machine, Stop, Trial};

use crate::checks::{Check, Name, Status};
use crate::domain::build::BuildKey;
use crate::domain::event::Event;
use crate::domain::evidence::Objection;
use crate::domain::waivers::Waivers;
use crate::domain::workload::{Change, Workload};
use crate::error::Cause;
use crate::trial::subject::Subject;
use comparison::{Comparison, Met};

pub struct Gate<'a> {
    pub machine: &'a dyn Machine,
    pub waivers: &'a Waivers,
    /// The build that is judged.
    pub subject: &'a dyn Subject,
    /// The rows of the report so far.
    pub rows: Vec<Check>,
}

/// The builds that can say what a workload should do.
pub struct Witnesses<'a> {
    /// The active build, if it works.
    pub active: Option<&'a dyn Subject>,
    pub kept: &'a dyn Fn(BuildKey) -> Option<Box<dyn Subject>>,
}

impl Gate<'_> {
    /// For any other build. It ends at the first hold.
    pub fn examine(&mut self, workloads: &mut [Workload], witnesses: &Witnesses) -> Flow<Clearance> {
        if let Some(active) = witnesses.active {
            workloads.iter_mut().try_for_each(|workload| self.try_rivals(active, workload))?;
        }
        // A flag that is gone is found with no model loaded, and so with no server stopped.
        for workload in workloads.iter_mut().filter(|workload| workload.failure.is_none()) {
            let found = self.interface_objections(workload)?.0;
            if let Some(hold) = found.into_iter().find(|one| !self.waivers.accepts(one) && !self.waivers.tolerates(one))
            {
                return Err(self.note(workload, Stop::Held(hold)));
            }
        }
        let (mut clearance, mut results) = (Clearance::empty(), Vec::new());
        for index in 0..workloads.len() {
            self.announce(workloads, index);
            let workload = &mut workloads[index];
            match self.examine_one(workload, witnesses, &mut clearance).map_err(|stop| self.note(workload, stop)) {
                Ok(met) => results.extend(met.map(|met| (workload.name.clone(), met))),
                Err(Stop::Undecided(why)) if self.waivers.accepted.contains(&Cause::UNTRIED) => {
                    self.machine.tell(Event::Untried(why))
                }
                Err(Stop::Undecided(why)) if self.waivers.is_desperate => clearance.concessions.push(why),
                Err(Stop::Held(why)) if self.waivers.tolerates(&why) => clearance.concessions.push(why),
                Err(stop) => return Err(stop),
            }
        }
        // One build stands for all the baselines, so it is replaced in all of them or in none.
        let takes_place =
            results.iter().all(|(_, met)| met.is_as_fast()) || results.iter().any(|(_, met)| met.is_clearly_faster());
        clearance
            .changes
            .extend(results.into_iter().map(|(name, met)| (name, Change::Baseline(met.baseline(takes_place).into()))));
        Ok(clearance)
    }

    /// For those who have no workload that works. Only a clear loss counts.
    pub fn time_miniature(&mut self, miniature: &Workload, active: &dyn Subject) -> Flow<()> {
        // It needs so little memory that no server is stopped for it.
        let trial = Trial { machine: &AsItIs, workload: miniature, subject: self.subject };
        let (status, why) = match comparison::time_beside(trial, active) {
            Ok(evidence) => {
                self.rows.push(Check::of_workload(Name::Speed, Status::Ok, Some(miniature.name.clone()), evidence));
                return Ok(());
            }
            Err(Stop::Held(why)) => (Status::Failed, why.of(miniature)),
            Err(Stop::Undecided(why)) => (Status::Unknown, why.of(miniature)),
            Err(error) => return Err(error),
        };
        self.rows.push(row(status, &why));
        if status == Status::Failed { Err(Stop::Held(why)) } else { Ok(()) }
    }

    /// `None` if there was no baseline to compare with.
    fn examine_one(
        &mut self,
        workload: &mut Workload,
        witnesses: &Witnesses,
        clearance: &mut Clearance,
    ) -> Flow<Option<Met>> {
        if let Some(active) = witnesses.active.filter(|_| !self.has_baseline(workload)) {
            match self.take_baseline(active, workload) {
                Err(Stop::Undecided(_)) if workload.failure.is_some() => {}
                result => result?,
            }
        }
        let Some(baseline) = workload.baseline.as_ref().filter(|_| self.has_baseline(workload)) else {
            return self.examine_alone(workload, clearance).map(|()| None);
        };
        let trial = Trial { machine: self.machine, workload, subject: self.subject };
        let (interface, warnings) = self.interface_objections(workload)?;
        warnings.into_iter().for_each(|moved| self.machine.tell(Event::DefaultMoved(moved)));
        if let Some(gone) = interface.iter().find(|one| one.cause == Cause::UNKNOWN_FLAG && self.waivers.accepts(one)) {
            self.machine.tell(Event::Waived(gone.clone()));
            clearance.changes.push((workload.name.clone(), Change::Forgotten));
            return Ok(None);
        }
        let kept = witnesses.active.and_then(|_| (witnesses.kept)(baseline.build));
        let met = match Comparison::new(trial, baseline, kept.as_deref().or(witnesses.active), self.waivers)
            .meet(interface)
        {
            // The build's `--help` may still list a flag that it refuses.
            Err(Stop::Held(why)) if why.cause == Cause::UNKNOWN_FLAG && self.waivers.accepts(&why) => {
                self.machine.tell(Event::Waived(why.of(workload)));
                clearance.changes.push((workload.name.clone(), Change::Forgotten));
                return Ok(None);
            }
            met => met?,
        };
        for objection in &met.objections {
            match self.waivers.accepts(objection) {
                true => self.machine.tell(Event::Waived(objection.clone())),
                false => clearance.concessions.push(objection.clone()),
            }
        }
        self.report(workload, &met);
        Ok(Some(met))
    }

    /// With no baseline, a build is held only for answers that its own CPU shows to be wrong.
    fn examine_alone(&mut self, workload: &Workload, clearance: &mut Clearance) -> Flow<()> {
        let known = workload.failure.as_ref();
        let why = match baseline::take(Trial { machine: self.machine, workload, subject: self.subject }) {
            Ok((taken, evidence)) => {
                self.rows.push(Check::of_workload(Name::Model, Status::Ok, Some(workload.name.clone()), evidence));
                clearance.changes.push((workload.name.clone(), Change::Baseline(taken.into())));
                return Ok(());
            }
            Err(Stop::Held(why)) if !why.is_about_answers() || known.is_some_and(Objection::is_about_answers) => {
                why.of(workload)
            }
            Err(Stop::Undecided(why)) if known.is_some() => known.cloned().unwrap_or(why),
            Err(stop) => return Err(stop),
        };
        self.rows.push(row(Status::Warning, &why));
        if known.is_none() && !baseline::is_fault_of_line(&why.cause) {
            clearance.concessions.push(why.clone());
        } else {
            self.machine.tell(Event::Failing(why.clone()));
        }
        clearance.changes.push((workload.name.clone(), Change::Failing(why)));
        Ok(())
    }

    /// Those that count, and those that are only told.
    fn interface_objections(&self, workload: &Workload) -> Flow<(Vec<Objection>, Vec<Objection>)> {
        let found = differences::of_interface(workload, &self.subject.interface(workload)?);
        Ok(found.into_iter().partition(|one| one.cause != Cause::DEFAULT_CHANGED || workload.has_clients()))
    }

    fn announce(&self, workloads: &[Workload], index: usize) {
        let seconds = |workload: &Workload| Some(workload.baseline.as_ref()?.seconds.ceil() as u64);
        let (workload, seconds_left) = (workloads[index].name.clone(), workloads[index..].iter().map(seconds).sum());
        self.machine.tell(Event::Trying { workload, place: index + 1, count: workloads.len(), seconds_left });
    }

    fn report(&mut self, workload: &Workload, met: &Met) {
        for (name, evidence) in [(Name::Model, met.distances.clone()), (Name::Speed, met.timings())] {
            if !evidence.is_empty() {
                self.rows.push(Check::of_workload(name, Status::Ok, Some(workload.name.clone()), evidence));
            }
        }
        self.machine.tell(Event::Passed { workload: workload.name.clone(), evidence: met.timings() });
    }

    /// Writes down what a stop says of the workload.
    fn note(&mut self, workload: &mut Workload, stop: Stop) -> Stop {
        match stop {
            Stop::Held(why) => {
                let why = why.of(workload);
                if why.is_about_answers() {
                    workload.note_wrong(self.subject.setup());
                }
                self.rows.push(row(Status::Failed, &why));
                Stop::Held(why)
            }
            Stop::Undecided(why) => {
                let why = why.of(workload);
                if let Some(baseline) = workload.baseline.as_mut().filter(|_| !files::is_about_files(&why)) {
                    baseline.undecided_days.insert(self.machine.today());
                }
                self.rows.push(row(Status::Unknown, &why));
                Stop::Undecided(why)
            }
            error @ Stop::Error(_) => error,
        }
    }
}

fn row(status: Status, why: &Objection) -> Check {
    let name = if why.cause == Cause::SLOWER { Name::Speed } else { Name::Model };
    Check::of_workload(name, status, why.workload.clone(), why.evidence.clone()).because(why.cause.clone())
}
