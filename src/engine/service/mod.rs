//! The owner's services: stopped when they are idle, started again whatever happens, and seen to serve.

mod confirm;
pub mod files;
mod idle;
mod settle;
pub mod variables;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

pub use confirm::{builds_in, open_address};

use crate::domain::event::Event;
use crate::domain::service::Service;
use crate::error::{Cause, Error, Hint, Result};
use crate::evaluate::gate::Machine;
use crate::process::running::{Address, Running};
use crate::process::{Account, Undo};
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Activity, Unit, UnitState};

/// It gets the mark, the manager's flag, its runtime folder and the units.
const START_AGAIN: &str = r#"mark=$1 scope=$2; export XDG_RUNTIME_DIR="$3"; shift 3; test -e "$mark" || exit
systemctl "$scope" reset-failed "$@"; systemctl "$scope" start "$@" && rm -f -- "$mark""#;

/// How long a busy server is waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Minute,
    Hour,
}

/// Looks after the services for one command, which may span several profiles.
pub struct Keeper {
    store: Store,
    pub services: Vec<Service>,
    pub patience: Patience,
    /// Whether another profile's run follows, so that the services can stay down until that has ended.
    pub has_more_to_do: Cell<bool>,
    pause: RefCell<Option<(Undo, Instant)>>,
    downtime: Cell<Duration>,
}

impl Keeper {
    /// `named` is looked after along with the remembered ones.
    pub fn new(store: &Store, named: Option<Unit>, patience: Patience) -> Result<Self> {
        let mut services = store.services()?.remembered;
        let new = named.filter(|unit| services.iter().all(|known| known.unit != *unit));
        services.extend(new.map(|unit| Service::named(unit)));
        let (pause, downtime, has_more_to_do) = Default::default();
        Ok(Self { store: store.clone(), services, patience, has_more_to_do, pause, downtime })
    }

    /// Fails unless every unit can be reached. Takes in what they and this user have noted outside the store.
    pub fn begin(&self, lock: &StoreLock) -> Result<()> {
        self.store.import_carried(lock, &Running::all_own(), &[]);
        for service in &self.services {
            let state = service.unit.state()?;
            let processes = Running::all_in(&state.control_group);
            self.store.import_carried(lock, &processes, &state.groups);
            let Some(account) = account_of(&state) else { continue };
            let cache_of = |process: &Running| {
                let mut variables = process.variables();
                variables.remove("XDG_CACHE_HOME").or(variables.remove("HOME").map(|home| format!("{home}/.cache")))
            };
            let named: BTreeSet<_> = processes.iter().filter_map(cache_of).collect();
            for cache in named.into_iter().map(Into::into).chain(account.home().map(|home| home.join(".cache"))) {
                self.store.profiles().for_each(|profile| profile.import_notes(lock, &cache, &account));
            }
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.services.iter().any(|service| service.unit.state().is_ok_and(|state| state.is_alive()))
    }

    pub fn processes(&self) -> Vec<Running> {
        let states = self.services.iter().filter_map(|service| service.unit.state().ok());
        states.filter(UnitState::is_alive).flat_map(|state| Running::all_in(&state.control_group)).collect()
    }

    pub fn is_paused(&self) -> bool {
        self.pause.borrow().is_some()
    }

    /// How long the services have been down since this was last asked.
    pub fn take_downtime(&self) -> Duration {
        self.downtime.take()
    }

    /// The units that run the build of `profile`, or may.
    pub fn serving(&self, profile: &Store) -> Vec<Unit> {
        let workloads = profile.workloads().unwrap_or_default();
        let serves = |service: &&Service| {
            let may = || {
                let builds = service.unit.state().map(|state| builds_in(profile, &state)).unwrap_or_default();
                builds.is_empty() || builds.iter().any(|id| profile.ids().contains(id))
            };
            workloads.iter().any(|workload| workload.unit.as_deref() == Some(service.unit.as_str()))
                || service.profile.as_ref().map_or_else(may, |own| *own == profile.label())
        };
        self.services.iter().filter(serves).map(|service| service.unit.clone()).collect()
    }

    /// Stops those of `units` that are meant to run, with all that would start them or that stops with them.
    pub fn stop(&self, units: &[Unit], patience: Patience, room: &dyn Machine) -> Result<()> {
        let (mut due, mut owed) = (Vec::new(), self.store.stopped());
        for unit in units {
            let (state, mut entourage) = (unit.state()?, Vec::new());
            gather(unit, &mut entourage)?;
            if !entourage.is_empty() {
                due.push((unit, state, entourage));
            }
        }
        idle::wait(&Vec::from_iter(due.iter().map(|(unit, ..)| *unit)), patience, room)?;
        for (unit, state, entourage) in due {
            let serving = confirm::look(&state, patience);
            let addresses = Vec::from_iter(serving.fronts.iter().map(|front| front.address.clone()));
            self.store.change_services(|services| {
                // A server that an earlier run left broken was up before that run.
                let earlier = services.before.remove(unit).filter(|_| !serving.was_up || self.is_paused());
                services.before.insert(unit.clone(), earlier.unwrap_or(serving));
            })?;
            owed.extend(entourage.iter().filter(|one| !owed.contains(one)).cloned().collect::<Vec<_>>());
            self.owe(&owed)?;
            room.tell(Event::Stopping { unit: unit.clone() });
            systemd::run(&["stop"], &Vec::from_iter(&entourage))?;
            // llama.cpp leaves its Unix socket behind, and then cannot start again.
            addresses.iter().for_each(Address::clear);
        }
        Ok(())
    }

    /// Notes that these units are to be started, and sees to it that they are even if gfxup is killed.
    fn owe(&self, units: &[Unit]) -> Result<()> {
        let first = [self.store.stopped_mark().into(), systemd::scope().into(), systemd::runtime_folder().into()];
        let words: Vec<OsString> = first.into_iter().chain(units.iter().map(|unit| unit.as_str().into())).collect();
        let undo = Undo::arm(START_AGAIN, &Vec::from_iter(words.iter().map(OsString::as_os_str)))?;
        let earlier = self.pause.take().map(|(undo, since)| {
            undo.cancel();
            since
        });
        self.pause.replace(Some((undo, earlier.unwrap_or_else(Instant::now))));
        self.store.mark_stopped(units)
    }

    /// Starts all that is owed a start, by this run or by an earlier one. One that fails does not keep the others down.
    pub fn start(&self, room: &dyn Machine) -> Result<()> {
        let mut result = Ok(());
        for unit in self.store.stopped() {
            if unit.state_if_any()?.is_some_and(|state| state.activity != Activity::Running) {
                room.tell(Event::Starting { unit: unit.clone() });
                // A unit that has hit its start limit refuses to start.
                let _ = systemd::run(&["reset-failed"], &[&unit]);
                result = result.and(systemd::run(&["start"], &[&unit]).map(drop));
            }
        }
        result
    }

    /// Once the services are back, or have had their chance.
    fn end_pause(&self) {
        if let Some((undo, since)) = self.pause.take() {
            undo.cancel();
            self.downtime.set(self.downtime.get() + since.elapsed());
        }
    }
}

/// Who a system unit runs as, unless that is root.
pub fn account_of(state: &UnitState) -> Option<Account> {
    let account = Account::named(state.user.as_ref()?)?.in_groups(state.groups.iter().map(String::as_str));
    account.is_to_be_taken().then_some(account)
}

/// Adds a unit that is meant to run, the units that can start it, and likewise those that a stop would take with it.
fn gather(unit: &Unit, found: &mut Vec<Unit>) -> Result<()> {
    let Some(state) = unit.state_if_any()?.filter(|_| !found.contains(unit)) else { return Ok(()) };
    if state.is_transient && state.is_alive() {
        let message = format!("{unit} is transient, and could not be started again once it was stopped");
        return Err(Error::needs_user(Cause::SERVICE, message).hint(Hint::MakeLastingUnit));
    }
    let is_wanted = state.is_alive() || (state.activity == Activity::Failed && found.is_empty());
    found.extend(is_wanted.then(|| unit.clone()));
    for trigger in &state.triggers {
        if !found.contains(trigger) && trigger.state_if_any()?.is_some_and(|state| state.is_alive()) {
            // It goes first, or it could start the unit again in between.
            found.insert(0, trigger.clone());
        }
    }
    state.dependents.iter().filter(|_| is_wanted).try_for_each(|dependent| gather(dependent, found))
}
