//! Keeps the workloads' records in step with the active build.
//!
//! - A workload with no baseline gets one.
//! - After a change of the host, the active build must still give each baseline's answers.
//! - A model that was left on an older build moves to the active one once it passes there.

use std::collections::BTreeMap;

use super::clearance::Clearance;
use super::contender::{Contender, Doubt, NotPassed, Tried};
use super::{Gate, Others, baseline, failing};
use crate::checks::Fault;
use crate::domain::candidate::Expiry;
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::standing::Standing;
use crate::domain::waivers::Waivers;
use crate::domain::workload::Workload;
use crate::freshness;
use crate::label::Label;
use crate::trial::fault;
use crate::trial::subject::Subject;

impl Gate<'_> {
    /// Tries the active build on the workloads that are due.
    pub fn refresh(&mut self, workloads: &mut [Workload]) -> Tried<Clearance> {
        // With no candidate to judge, a missing baseline can wait.
        for (_, why) in self.take_missing_baselines(self.build, workloads)? {
            self.machine.tell(Event::Untried(why));
        }
        for index in 0..workloads.len() {
            let workload = &mut workloads[index];
            freshness::renew_stamp(workload);
            let is_refused = self.earlier.contains(&(Expiry::StaysBehind, workload.name.clone()));
            let is_due =
                freshness::baseline(workload).is_some() && !freshness::was_tried_on(workload, self.build.setup());
            if !is_due || is_refused || self.is_left_out(workload) {
                continue;
            }
            self.announce(workloads, index);
            let workload = &mut workloads[index];
            if workload.stays_on(self.build.build()).is_some() {
                self.catch_up(workload)?;
            } else {
                self.match_baseline(workload)?;
            }
        }
        Ok(Clearance::empty())
    }

    /// Gives each workload a baseline, or marks it as failing. Returns the workloads that could not be tried, each with
    /// the reason.
    pub(super) fn take_missing_baselines(
        &self,
        active: &dyn Subject,
        workloads: &mut [Workload],
    ) -> Tried<BTreeMap<Label, Objection>> {
        let mut measured = Vec::new();
        for index in 0..workloads.len() {
            if self.is_left_out(&workloads[index]) {
                continue;
            }
            self.try_other_lines(active, &mut workloads[index])?;
            let workload = &workloads[index];
            if freshness::baseline(workload).is_some()
                || (workload.failure().is_some() && freshness::was_tried_on(workload, active.setup()))
            {
                continue;
            }
            self.announce(workloads, index);
            // The baseline is taken from the workload's reference if it has one, since that build is known to be good.
            let waiting = workload.reference().filter(|reference| reference.baseline.is_none());
            let older = waiting
                .filter(|reference| reference.build != active.build())
                .and_then(|reference| (self.others.kept)(reference.build));
            let build = older.as_deref().unwrap_or(active);
            match baseline::measure(Contender { machine: self.machine, workload, build }, None) {
                Err(NotPassed::Error(error)) => return Err(error.into()),
                unchecked => measured.push((index, older, unchecked)),
            }
        }
        // The CPU comes last, so that the services need not wait for it.
        let mut untried = BTreeMap::new();
        for (index, older, unchecked) in measured {
            let workload = &mut workloads[index];
            let on_active = Contender { machine: self.machine, workload, build: active };
            let on_either = Contender { build: older.as_deref().unwrap_or(active), ..on_active };
            let taken = match (unchecked.and_then(|unchecked| unchecked.check(on_either)), workload.standing()) {
                (Ok((taken, _)), Some(own)) if older.is_some() => Ok(Standing { build: own.build, ..taken }),
                (Err(NotPassed::Held(_)), _) if older.is_some() => baseline::take(on_active).map(|(taken, _)| taken),
                (taken, _) => taken.map(|(taken, _)| taken),
            };
            match taken {
                Ok(standing) => {
                    workload.set_standing(standing);
                    self.machine.tell(Event::BaselineTaken { workload: workload.name.clone() });
                }
                Err(NotPassed::Held(why)) => self.mark_failing(workload, active, why),
                Err(NotPassed::Undecided(_, why)) => {
                    untried.insert(workload.name.clone(), why.of(workload));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(untried)
    }

    /// Compares the active build with the baseline after a change of the host. Other answers start a repair, while lost
    /// context or offload only draws a warning.
    fn match_baseline(&mut self, workload: &mut Workload) -> Tried<()> {
        let waivers = Waivers::for_changed_host(&self.waivers.accepted);
        let mut losses = Vec::new();
        let result = self.try_workload(workload, Others::NONE, &waivers, &mut losses);
        let has_passed_here =
            workload.failure().is_none() && workload.standing().is_some_and(|standing| standing.setup.is_some());
        let not_passed = match result {
            Ok(standing) => {
                for loss in losses {
                    self.machine.tell(Event::BaselineLowered(loss));
                }
                workload.set_standing(standing);
                return Ok(());
            }
            // A hang or a lack of memory can strike a sound build, and there is no reference to tell.
            Err(NotPassed::Held(why)) if fault::by_cause(why.cause.clone()).1 == Fault::Transient => {
                NotPassed::untried(why)
            }
            Err(not_passed) => not_passed,
        };
        match not_passed {
            NotPassed::Held(why) if workload.failure().is_some() || !(has_passed_here || why.is_about_answers()) => {
                self.mark_failing(workload, self.build, why);
            }
            NotPassed::Undecided(Doubt::Untried, why) if !self.waivers.needs_trial_of(workload) => {
                self.machine.tell(Event::Untried(why.of(workload)));
            }
            not_passed => return Err(self.noted(workload, not_passed)),
        }
        Ok(())
    }

    /// Moves a model that was left on an older build to the active one, if it passes there.
    fn catch_up(&mut self, workload: &mut Workload) -> Tried<()> {
        let mut result = self.try_workload(workload, self.others, self.waivers, &mut Vec::new());
        if let Err(NotPassed::Undecided(_, why)) = &result
            && why.evidence.contains(&Evidence::OfReference)
        {
            // The old build no longer works, so the baseline's answers have to do.
            result = self.try_workload(workload, Others::NONE, &Waivers::for_changed_host(&[]), &mut Vec::new());
        }
        match result {
            Ok(standing) => workload.set_standing(standing),
            Err(NotPassed::Held(why)) => {
                self.findings.verdicts.push((Expiry::StaysBehind, why.clone().of(workload)));
                self.machine.tell(Event::LeftBehind(why.of(workload)));
            }
            Err(NotPassed::Undecided(_, why)) => self.machine.tell(Event::LeftBehind(why.of(workload))),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn mark_failing(&self, workload: &mut Workload, build: &dyn Subject, why: Objection) {
        if workload.failure().is_none() {
            self.machine.tell(Event::Failing(why.clone().of(workload)));
        }
        workload.set_standing(failing(workload, build, why));
    }

    /// Gives a learnt workload the newest of its model's lines that passes on `build`.
    fn try_other_lines(&self, build: &dyn Subject, workload: &mut Workload) -> Tried<()> {
        let Some(learnt) = workload.learnt.as_mut().filter(|learnt| !learnt.other_lines.is_empty()) else {
            return Ok(());
        };
        let notes = std::mem::take(&mut learnt.other_lines);
        let has_passed = workload.has_passed();
        let mut lines: Vec<_> = notes.iter().map(|note| workload.with_line(note)).collect();
        if !has_passed {
            lines.insert(0, workload.clone());
        }
        let mut refused = Vec::new();
        for mut other in lines {
            match baseline::take(Contender { machine: self.machine, workload: &other, build }) {
                Ok((standing, _)) => {
                    other.set_standing(standing);
                    self.machine.tell(Event::BaselineTaken { workload: other.name.clone() });
                    *workload = other;
                    break;
                }
                Err(NotPassed::Held(why)) => {
                    refused.push(other.line.digest());
                    if !has_passed && workload.failure().is_none() {
                        other.set_standing(failing(&other, build, why));
                        *workload = other;
                    }
                }
                Err(NotPassed::Undecided(_, why)) if why.is_about_files() => {}
                Err(NotPassed::Undecided(..)) => break,
                Err(error) => return Err(error),
            }
        }
        if let Some(learnt) = &mut workload.learnt {
            learnt.refused.extend(refused);
        }
        Ok(())
    }
}
