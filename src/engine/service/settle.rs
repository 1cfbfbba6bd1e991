//! Sees a switch through: the services come back on the new build, or the old build does.

use super::confirm::{Outcome, confirm};
use super::{Keeper, Patience};
use crate::domain::build::{self, Record};
use crate::domain::candidate::{Candidate, Rejection};
use crate::domain::event::{Event, NotTaken};
use crate::domain::evidence::{Evidence, Objection, Trouble};
use crate::domain::service::{Doubt, LAST_CRASH, Serving, Switch};
use crate::domain::verdict::PastVerdict;
use crate::engine::choose;
use crate::engine::room::Room;
use crate::error::{Cause, Error, Result};
use crate::evaluate::gate::Machine;
use crate::store::{Store, StoreLock};
use crate::systemd::{Activity, Unit};

/// A service that is not back, and why.
type Down = (Unit, Trouble);

impl Keeper {
    /// Notes on disk that `profile` is about to switch, so that the next run can settle it if this one is killed.
    pub fn note_switch(&self, profile: &Store, to: &Record, has_probation: bool) -> Result<()> {
        let (units, id) = (self.serving(profile), &to.build.id);
        let working = profile.active_if_any()?.filter(|active| active.failure.is_none() && active.build.id != *id);
        self.store.forget_crashes(&units)?;
        self.store.change_services(|services| {
            let earlier = services.switches.extract_if(.., |switch| switch.profile == profile.label()).next();
            // A build that no service has run yet is none to go back to.
            let from =
                earlier.filter(|switch| !switch.is_confirmed).and_then(|switch| switch.from).filter(|from| from != id);
            let (from, time) = (from.or(working.map(|active| active.build.id)), build::seconds_now());
            let switch = Switch {
                profile: profile.label(),
                from,
                to: id.clone(),
                units,
                time,
                is_confirmed: false,
                has_probation,
            };
            services.switches.extend(Some(switch).filter(|switch| !switch.units.is_empty()));
        })
    }

    /// Whether a run was cut short, or a build on probation has crashed.
    pub fn has_unfinished_work(&self) -> Result<bool> {
        let services = self.store.services()?;
        let is_open = |switch: &Switch| !switch.is_confirmed || self.crashes(switch).is_some();
        Ok(!self.store.stopped().is_empty() || !services.before.is_empty() || services.switches.iter().any(is_open))
    }

    /// Has a service that systemd has given up on started along with those that are owed a start.
    pub fn revive(&self) -> Result<()> {
        let is_failed = |unit: &&Unit| unit.state().is_ok_and(|state| state.activity == Activity::Failed);
        self.services.iter().map(|service| &service.unit).filter(is_failed).try_for_each(|unit| self.expect(unit))
    }

    /// Has a unit that is not running started and confirmed when the run settles.
    pub fn expect(&self, unit: &Unit) -> Result<()> {
        self.store.change_services(|services| _ = services.before.entry(unit.clone()).or_default())?;
        let others = self.store.stopped().into_iter().filter(|owed| owed != unit);
        self.store.mark_stopped(&Vec::from_iter(others.chain([unit.clone()])))
    }

    /// It is an error if a service that was up is down afterwards. The next run then tries again.
    pub fn settle(&self, lock: &StoreLock, room: &Room) -> Result<()> {
        let (mut down, mut refusal) = self.bring_back(room)?;
        for switch in self.store.services()?.switches {
            let profile = self.store.with_profile(&switch.profile);
            let is_active = profile.is_active(&switch.to);
            let unconfirmed =
                down.iter().find(|(unit, _)| !switch.is_confirmed && switch.units.contains(unit)).cloned();
            let crashed = self.crashes(&switch).filter(|(_, count)| *count >= LAST_CRASH);
            let failure =
                unconfirmed.or(crashed.map(|(unit, count)| (unit, Trouble::Crashes(count)))).filter(|_| is_active);
            if let (Some(failure), Some(from)) = (&failure, &switch.from) {
                (down, refusal) = self.go_back(lock, room, &switch, from, failure.clone())?;
            }
            let goes_on = is_active && failure.is_none() && switch.is_on_probation(build::seconds_now());
            self.store.change_services(|services| {
                services.switches.retain(|known| known.profile != switch.profile);
                services.switches.extend(goes_on.then_some(Switch { is_confirmed: true, ..switch }));
            })?;
        }
        self.end_pause();
        // Where it listened may change before it is mended, but it stays owed.
        let owed = |(unit, _): &Down| (unit.clone(), Serving { was_up: true, fronts: Vec::new() });
        self.store.change_services(|services| services.before = down.iter().map(owed).collect())?;
        let Some((unit, trouble)) = down.into_iter().next() else {
            let mut owed = self.store.stopped();
            owed.retain(|unit| refusal.is_some() && unit.state().is_ok_and(|state| !state.is_alive()));
            return self.store.mark_stopped(&owed).and(refusal.filter(|_| !owed.is_empty()).map_or(Ok(()), Err));
        };
        let why = Objection::new(Cause::SERVICE, [Evidence::InService { unit: unit.clone(), trouble }]);
        Err(Error::needs_user(Cause::SERVICE, room.reporter.describe(&why)).hint(unit.hint()))
    }

    /// Returns the services that were up and are not back, and why a start was refused.
    fn bring_back(&self, room: &Room) -> Result<(Vec<Down>, Option<Error>)> {
        let (refusal, mut down) = (self.start(room).err(), Vec::new());
        for (unit, before) in self.store.services()?.before {
            // The owner may have stopped or removed it since a run that was killed.
            let is_wanted = |state: crate::systemd::UnitState| {
                state.activity != Activity::Stopped || self.store.stopped().contains(&unit)
            };
            match unit
                .state_if_any()?
                .is_some_and(is_wanted)
                .then(|| confirm(&self.store, &unit, &before))
                .transpose()?
            {
                None => {}
                Some(Outcome::Confirmed(url)) => room.tell(Event::Confirmed { unit, url }),
                Some(Outcome::Doubtful(doubt)) => room.tell(Event::Unconfirmed { unit, doubt }),
                Some(Outcome::Failed(trouble)) if before.was_up => down.push((unit, trouble)),
                Some(Outcome::Failed(trouble)) => {
                    room.tell(Event::Unconfirmed { unit, doubt: Doubt::DownBefore(trouble) })
                }
            }
        }
        Ok((down, refusal))
    }

    /// The build is held only if the one before does better, or if it has crashed on probation.
    fn go_back(
        &self,
        lock: &StoreLock,
        room: &Room,
        switch: &Switch,
        to: &str,
        (unit, trouble): Down,
    ) -> Result<(Vec<Down>, Option<Error>)> {
        let profile = self.store.with_profile(&switch.profile);
        let (failed, earlier) = (profile.active()?, profile.record(to)?);
        let why = Objection::new(Cause::SERVICE_FAILED, [Evidence::InService { unit: unit.clone(), trouble }]);
        let rejection = Candidate::kept(&failed).rejection(Cause::SERVICE_FAILED, room.reporter.describe(&why));
        let rejection = Rejection { evidence: why.evidence.clone(), ..rejection };
        self.stop(&switch.units, Patience::None, room)?;
        let cleared = choose::clear(&profile, lock, &earlier, room.reporter)?;
        let verdict = PastVerdict::of_service(failed.key(), &switch.profile, rejection.clone());
        profile.change_state(lock, |state| state.remember(verdict.clone()))?;
        self.store.change_services(|services| services.before.entry(unit.clone()).or_default().was_up = true)?;
        profile.activate(lock, &cleared)?;
        self.store.forget_crashes(&switch.units)?;
        room.tell(Event::SwitchUndone { from: failed.build.id.clone(), to: to.into(), why });
        let (down, refusal) = self.bring_back(room)?;
        match switch.is_confirmed || down.iter().all(|(known, _)| *known != unit) {
            true => room.tell(Event::NotTaken { rejection, how: NotTaken::Held, was_found_earlier: false }),
            false => profile.change_state(lock, |state| state.verdicts.retain(|known| *known != verdict))?,
        }
        Ok((down, refusal))
    }

    /// The unit that has crashed most on probation, if any has. systemd's own count stands in where there is no hook.
    fn crashes(&self, switch: &Switch) -> Option<(Unit, usize)> {
        let (told, is_watched) =
            (self.store.crashes(), switch.is_confirmed && switch.is_on_probation(build::seconds_now()));
        let count = |unit: &Unit| {
            let restarts = unit.state().ok().filter(|_| is_watched).map_or(0, |state| state.restarts as usize);
            (unit.clone(), told.iter().filter(|crashed| *crashed == unit).count().max(restarts))
        };
        switch
            .units
            .iter()
            .map(count)
            .max_by_key(|(_, count)| *count)
            .filter(|(_, count)| switch.has_probation && *count > 0)
    }
}
