//! Completes a switch, by starting the services on the new build or on an earlier one that does better.
//!
//! - If a service that was up does not come back, the new build is held back and the previous one returns.
//! - If the service fails on the earlier builds too, no build is to blame, and the new one returns.
//! - If the GPU or a model's file is missing, the switch stays pending until they are there.

use super::confirm::Confirmation;
use super::unit_files::UnitFiles;
use super::{Patience, ServiceManager};
use crate::clock;
use crate::domain::build::Record;
use crate::domain::candidate::{Candidate, Rejection};
use crate::domain::event::{Event, NotTaken};
use crate::domain::evidence::{Evidence, Objection, ServiceProblem};
use crate::domain::service::{Serving, Switch, WhyUnconfirmed};
use crate::domain::verdict::PastVerdict;
use crate::engine::choose;
use crate::engine::gpu_access::GpuAccess;
use crate::error::{Cause, Error, Result};
use crate::evaluate::gate::{Cleared, Machine, files};
use crate::store::{Store, StoreLock};
use crate::systemd::{Activity, Unit};

/// The result of starting the services.
#[derive(Default)]
struct Restart {
    /// The services that were up and are not back, each with the reason.
    down: Vec<(Unit, ServiceProblem)>,
    /// The error, if systemd refused a start.
    refusal: Option<Error>,
}

impl ServiceManager {
    /// Notes on disk that `profile` is about to switch, so that the next run can settle it if this one is killed.
    pub fn note_switch(&self, profile: &Store, to: &Record, has_probation: bool) -> Result<()> {
        let working =
            profile.active_if_any()?.filter(|active| active.failure.is_none() && active.build.id != to.build.id);
        let switch = Switch {
            from: working.map(|active| active.build.id),
            has_probation,
            ..Switch::new(profile.label(), to.build.id.clone(), self.serving(profile), clock::seconds_now())
        };
        self.store.forget_crashes(&switch.units)?;
        self.store.change_services(|services| services.begin(switch))
    }

    /// Returns whether an earlier run was cut short, or the watcher has found a problem.
    pub fn has_unfinished_work(&self) -> Result<bool> {
        let services = self.store.services()?;
        let is_pending = services.switches.iter().any(|switch| !switch.is_confirmed);
        Ok(is_pending || !self.store.stopped().is_empty() || !services.before.is_empty())
    }

    /// Arranges for a unit that is not running to be started and confirmed at the end of the run.
    pub fn expect(&self, unit: &Unit) -> Result<()> {
        self.store.change_services(|services| {
            services.before.entry(unit.clone()).or_default();
        })?;
        let mut stopped = self.store.stopped();
        stopped.retain(|other| other != unit);
        stopped.push(unit.clone());
        self.store.mark_stopped(&stopped)
    }

    /// Starts the services and completes each pending switch. Fails if a service that was up is down afterwards, in
    /// which case the next run tries again.
    pub fn settle(&self, lock: &StoreLock, access: &GpuAccess) -> Result<()> {
        let switches = self.store.services()?.switches;
        // A build that the watcher has seen fail need not be started only to be stopped again.
        let has_failed = switches.iter().any(|switch| switch.trouble.is_some());
        let mut back = if has_failed { Restart::default() } else { self.bring_back(access)? };
        for switch in switches {
            self.complete_switch(lock, access, switch, &mut back)?;
        }
        self.end_pause();
        if let Err(error) = UnitFiles::new(&self.store).and_then(|files| files.start_watcher()) {
            access.reporter.warn(&format!("the new build is not being watched: {error}"));
        }

        // A service that is down still has to come back, but it may listen elsewhere once it has been fixed.
        let still_down = back.down.iter().map(|(unit, _)| (unit.clone(), Serving { was_up: true, fronts: Vec::new() }));
        self.store.change_services(|services| services.before = still_down.collect())?;
        let mut unstarted = self.store.stopped();
        let is_in_trouble = back.refusal.is_some() || !back.down.is_empty();
        unstarted.retain(|unit| is_in_trouble && self.state(unit).is_ok_and(|state| !state.is_alive()));
        self.store.mark_stopped(&unstarted)?;
        if let Some((unit, trouble)) = back.down.into_iter().next() {
            let why = Objection::new(Cause::SERVICE, [Evidence::InService { unit: unit.clone(), trouble }]);
            return Err(Error::needs_user(Cause::SERVICE, access.reporter.describe(&why)).hint(unit.hint()));
        }
        match back.refusal {
            Some(refusal) if !unstarted.is_empty() => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Goes back from build to build until the services work. If none does better, the first one returns.
    fn complete_switch(
        &self,
        lock: &StoreLock,
        access: &GpuAccess,
        mut switch: Switch,
        back: &mut Restart,
    ) -> Result<()> {
        let profile = self.store.with_profile(&switch.profile);
        if !profile.is_active(&switch.to) {
            return self.store.change_services(|services| services.switches.retain(|known| *known != switch));
        }
        let first = switch.to.clone();
        let mut held = Vec::new();
        while let Some((unit, trouble)) = switch.failure(&back.down) {
            if switch.trouble.is_none() && !could_start(&profile, &unit) {
                // No build is to blame for a GPU or a disk that is late. The switch stays pending until they are there.
                return Ok(());
            }
            self.stop(&switch.units, Patience::NONE, access)?;
            self.store.change_services(|services| services.before.entry(unit.clone()).or_default().was_up = true)?;
            self.store.forget_crashes(&switch.units)?;
            let ways_back = self.store.services()?.ways_back(&switch);
            let Some(earlier) = first_that_clears(&profile, lock, &ways_back, access) else {
                self.give_up(lock, access, switch, &first)?;
                *back = self.bring_back(access)?;
                return Ok(());
            };
            held.push(hold(&profile, lock, access, Evidence::InService { unit, trouble })?);
            switch = switch.back_to(earlier.record().build.id.clone(), clock::seconds_now());
            self.store.change_services(|services| services.put(switch.clone()))?;
            profile.activate(lock, &earlier)?;
            *back = self.bring_back(access)?;
        }
        if let Some(rejection) = held.first() {
            access.tell(Event::SwitchUndone { from: first, to: switch.to.clone(), why: rejection.objection() });
        }
        for rejection in held {
            access.tell(Event::NotTaken { rejection, how: NotTaken::Held, was_found_earlier: false });
        }
        self.store.change_services(|services| services.put(Switch { is_confirmed: true, ..switch }))
    }

    /// Ends a probation in which no earlier build did better. `first` was active when this run began to settle.
    fn give_up(&self, lock: &StoreLock, access: &GpuAccess, switch: Switch, first: &str) -> Result<()> {
        let profile = self.store.with_profile(&switch.profile);
        let mut active = switch.to.clone();
        if let Some(newest) = first_that_clears(&profile, lock, &switch.abandoned, access) {
            active.clone_from(&newest.record().build.id);
            profile.activate(lock, &newest)?;
            access.tell(Event::NotToBlame { build: active.clone() });
            if active != first {
                access.tell(Event::Switched { from: Some(first.into()), to: active.clone() });
            }
        }
        let cleared: Vec<_> = switch.abandoned.iter().filter_map(|id| Some(profile.record(id).ok()?.key())).collect();
        profile.change_state(lock, |state| {
            state.verdicts.retain(|verdict| {
                !verdict.is_from_service(&switch.profile) || verdict.build.is_none_or(|build| !cleared.contains(&build))
            });
        })?;
        let ended =
            Switch { is_confirmed: true, ..Switch::new(switch.profile, active, switch.units, clock::seconds_now()) };
        self.store.change_services(|services| services.put(ended))
    }

    fn bring_back(&self, access: &GpuAccess) -> Result<Restart> {
        let mut back = Restart { down: Vec::new(), refusal: self.start(access).err() };
        for (unit, before) in self.store.services()?.before {
            // The owner may have stopped or removed it since a run that was killed.
            let Some(state) = self.state_if_any(&unit)? else { continue };
            if state.activity == Activity::Stopped && !self.store.stopped().contains(&unit) {
                continue;
            }
            match self.confirm(&unit, &before)? {
                Confirmation::Confirmed(url) => access.tell(Event::Confirmed { unit, url }),
                Confirmation::Doubtful(doubt) => access.tell(Event::Unconfirmed { unit, doubt }),
                Confirmation::Failed(trouble) if before.was_up => back.down.push((unit, trouble)),
                Confirmation::Failed(trouble) => {
                    access.tell(Event::Unconfirmed { unit, doubt: WhyUnconfirmed::DownBefore(trouble) })
                }
            }
        }
        Ok(back)
    }
}

/// Returns whether the GPU and the unit's files are there, without which no build could start.
pub fn could_start(profile: &Store, unit: &Unit) -> bool {
    let (Ok(active), Ok(host)) = (profile.active(), profile.host()) else { return false };
    let mut own = profile.workloads().unwrap_or_default();
    own.retain(|workload| workload.unit.as_deref() == Some(unit.as_str()) && !workload.is_spare());
    crate::evaluate::absence(&active, &host).is_none() && own.iter().all(|workload| files::inspect(workload).is_ok())
}

/// Returns the first of these builds that is still kept and passes on the host as it is now.
fn first_that_clears(profile: &Store, lock: &StoreLock, ids: &[String], access: &GpuAccess) -> Option<Cleared> {
    for id in ids {
        let Ok(record) = profile.record(id) else { continue };
        match choose::clear(profile, lock, &record, access.reporter) {
            Ok(cleared) => return Some(cleared),
            Err(error) => access.reporter.warn(&error.to_string()),
        }
    }
    None
}

/// Records that the active build has failed in service. That is done before it is left, in case the run is killed.
fn hold(profile: &Store, lock: &StoreLock, access: &GpuAccess, evidence: Evidence) -> Result<Rejection> {
    let failed = profile.active()?;
    let why = Objection::new(Cause::SERVICE_FAILED, [evidence]);
    let rejection = Candidate::kept(&failed).rejection(Cause::SERVICE_FAILED, access.reporter.describe(&why));
    let rejection = Rejection { evidence: why.evidence, ..rejection };
    let verdict = PastVerdict::of_service(failed.key(), &profile.label(), rejection.clone());
    profile.change_state(lock, |state| state.remember(verdict))?;
    Ok(rejection)
}
