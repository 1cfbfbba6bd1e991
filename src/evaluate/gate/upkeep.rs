//! Keeps the baselines true of the active build, and of the lines that the owner runs now.

use super::clearance::Clearance;
use super::comparison::Comparison;
use super::trial::{Flow, Stop, Trial};
use super::{Gate, baseline, files};
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::waivers::Waivers;
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::trial::subject::Subject;

impl Gate<'_> {
    /// For the active build: takes the baselines that are missing, and has it meet the others if its libraries or the
    /// host have changed since it last did.
    pub fn refresh(&mut self, workloads: &mut [Workload]) -> Flow<Clearance> {
        for index in 0..workloads.len() {
            self.try_rivals(self.subject, &mut workloads[index])?;
            let workload = &workloads[index];
            let inputs = self.machine.inspect(workload).ok().map(|files| files.inputs);
            let standing =
                workload.baseline.as_ref().filter(|baseline| inputs.is_none_or(|now| now == baseline.inputs));
            let is_met = standing.is_some_and(|baseline| {
                baseline.met_by == self.subject.setup() && !baseline.has_been_undecided_too_long()
            });
            if is_met || workload.failure.is_some() {
                continue;
            }
            let has_baseline = standing.is_some();
            self.announce(workloads, index);
            let workload = &mut workloads[index];
            let result =
                if has_baseline { self.meet_again(workload) } else { self.take_baseline(self.subject, workload) };
            match result.map_err(|stop| self.note(workload, stop)) {
                // With no candidate to judge, a missing baseline can wait.
                Err(Stop::Undecided(why)) if !has_baseline || self.waivers.accepted.contains(&Cause::UNTRIED) => {
                    self.machine.tell(Event::Untried(why));
                }
                result => result?,
            }
        }
        Ok(Clearance::empty())
    }

    /// Gives the workload a baseline from `build`, or finds it failing.
    pub(super) fn take_baseline(&self, build: &dyn Subject, workload: &mut Workload) -> Flow<()> {
        match baseline::take(Trial { machine: self.machine, workload, subject: build }) {
            Ok((taken, _)) => {
                (workload.baseline, workload.failure) = (Some(taken), None);
                self.machine.tell(Event::BaselineTaken { workload: workload.name.clone() });
            }
            // A line that has passed is not given up because its model has changed.
            Err(Stop::Held(why)) if self.has_passed(workload) => return Err(Stop::Undecided(why)),
            Err(Stop::Held(why)) if workload.failure.is_some() => workload.failure = Some(why.of(workload)),
            Err(Stop::Held(why)) => {
                workload.failure = Some(why.of(workload));
                self.machine.tell(Event::Failing(workload.failure.clone().expect("it was set just now")));
            }
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    /// Lost speed or memory becomes the baseline. Other answers never do, unless the user accepts them.
    fn meet_again(&mut self, workload: &mut Workload) -> Flow<()> {
        let Some(baseline) = workload.baseline.as_ref() else { return Ok(()) };
        let (losses, is_overdue) =
            (vec![Cause::SLOWER, Cause::NEEDS_MORE_MEMORY], baseline.has_been_undecided_too_long());
        let accepted = self.waivers.accepted.iter().chain(losses.iter().filter(|_| is_overdue)).cloned().collect();
        let waivers = Waivers { accepted, tolerated: losses, is_desperate: false };
        let trial = Trial { machine: self.machine, workload, subject: self.subject };
        let met = Comparison::new(trial, baseline, None, &waivers).for_active_build().meet(Vec::new())?;
        // With most of the model pushed to the CPU, a wrong GPU would give the same answers as a right one.
        let is_mostly_off = |one: &Evidence| matches!(one, Evidence::GpuWeights { baseline_mib, now_mib } if *now_mib < baseline_mib / 2.0);
        if let Some(loss) = met.objections.iter().find(|loss| is_overdue && loss.evidence.iter().any(is_mostly_off)) {
            return Err(Stop::Undecided(Objection { cause: Cause::OUT_OF_VRAM, ..loss.clone() }));
        }
        met.objections.iter().for_each(|loss| self.machine.tell(Event::BaselineLowered(loss.clone())));
        self.report(workload, &met);
        workload.baseline = Some(met.baseline(true));
        Ok(())
    }

    pub(super) fn has_baseline(&self, workload: &Workload) -> bool {
        let inputs = self.machine.inspect(workload).ok().map(|files| files.inputs);
        workload.failure.is_none()
            && workload.baseline.as_ref().is_some_and(|baseline| inputs.is_none_or(|now| now == baseline.inputs))
    }

    fn has_passed(&self, workload: &Workload) -> bool {
        let line = self.machine.inspect(workload).ok().map(|files| files.inputs.line);
        workload.failure.is_none()
            && workload.baseline.as_ref().is_some_and(|baseline| Some(baseline.inputs.line) == line)
    }

    /// Gives a learnt workload the newest of its model's lines that passes on `build`.
    pub(super) fn try_rivals(&self, build: &dyn Subject, workload: &mut Workload) -> Flow<()> {
        let mut rivals = workload.learnt.as_mut().map(|learnt| std::mem::take(&mut learnt.rivals)).unwrap_or_default();
        if rivals.is_empty() {
            return Ok(());
        }
        let own = workload.baseline.is_none().then(|| workload.clone());
        let (mut refused, mut outcome) = (Vec::new(), None);
        for mut other in own.into_iter().chain(rivals.drain(..).map(|rival| workload.with_line(&rival))) {
            match baseline::take(Trial { machine: self.machine, workload: &other, subject: build }) {
                Ok((taken, _)) => {
                    other.baseline = Some(taken);
                    self.machine.tell(Event::BaselineTaken { workload: other.name.clone() });
                    outcome = Some(other);
                    break;
                }
                Err(Stop::Held(why)) => {
                    refused.push(other.line.digest());
                    other.failure = Some(why.of(&other));
                    outcome = outcome.or(workload.baseline.is_none().then_some(other));
                }
                Err(Stop::Undecided(why)) if files::is_about_files(&why) => {}
                Err(Stop::Undecided(_)) => break,
                Err(error) => return Err(error),
            }
        }
        if let Some(outcome) = outcome {
            *workload = outcome;
        }
        workload.learnt.iter_mut().for_each(|learnt| learnt.refused.extend(&refused));
        Ok(())
    }
}
