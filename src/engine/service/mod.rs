//! Looks after the owner's services during a run.
//!
//! - A service is stopped only once it is idle, and only if it could be started again.
//! - Whatever gfxup stops is started again, even if gfxup is killed.
//! - After a switch, each service must be seen to serve as it did before.

mod confirm;
mod contained;
pub mod control;
mod idle;
mod patience;
mod servers;
mod settle;
pub mod unit_files;
pub mod variables;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::{Duration, Instant};

pub use confirm::time_limit;
pub use patience::Patience;
pub use servers::Servers;
pub use settle::could_start;
pub use watch::Watch;

use crate::clock;
use crate::domain::event::Event;
use crate::domain::service::Service;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::Machine;
use crate::llama::Endpoint;
use crate::process::running::Running;
use crate::process::{Account, Undo};
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Activity, Unit, UnitState};

/// The shell script that starts stopped units if gfxup is killed. Its arguments are the file that lists the stopped
/// units, the file that holds upheld units down, the flag for `systemctl`, the runtime folder and the units.
const START_AGAIN: &str = r#"mark=$1 scope=$3; rm -f -- "$2"; export XDG_RUNTIME_DIR="$4"; shift 4; test -e "$mark" || exit
systemctl "$scope" reset-failed "$@"; systemctl "$scope" start "$@" && rm -f -- "$mark""#;

/// The same for a compose service. Its arguments are the command line that starts the service.
const RUN_AGAIN: &str = r#"unset INVOCATION_ID; exec "$@""#;

/// Looks after the services for one command, which may span several profiles.
pub struct ServiceManager {
    store: Store,
    pub services: Vec<Service>,
    pub patience: Patience,
    /// Whether another profile's run follows, so that the services can stay down until that has ended.
    pub has_more_to_do: Cell<bool>,
    /// A unit that is about to get another line, and so need not be able to start with the one that it has.
    pub replaced: RefCell<Option<Unit>>,
    /// The helper processes that start the services again if gfxup is killed while they are stopped.
    pause: RefCell<Vec<Undo>>,
    down_since: Cell<Option<Instant>>,
    downtime: Cell<Duration>,
}

/// A unit that is to be stopped.
struct ToStop<'a> {
    unit: &'a Unit,
    state: UnitState,
    /// The unit, those that would start it, and those that stop with it.
    group: Vec<Unit>,
}

impl ServiceManager {
    /// Looks after the store's services, and after the unit that is `named` too.
    pub fn new(store: &Store, named: Option<Unit>, patience: Patience) -> Result<Self> {
        let mut services = store.services()?.remembered;
        let new = named.filter(|unit| services.iter().all(|known| known.unit != *unit));
        services.extend(new.map(Service::named));
        Ok(Self { services, ..Self::without_services(store, patience) })
    }

    /// Makes a manager with no services, for when the store's list of them cannot be read.
    pub fn without_services(store: &Store, patience: Patience) -> Self {
        Self {
            store: store.clone(),
            services: Vec::new(),
            patience,
            has_more_to_do: Cell::default(),
            replaced: RefCell::default(),
            pause: RefCell::default(),
            down_since: Cell::default(),
            downtime: Cell::default(),
        }
    }

    /// Returns the service of this name. A unit that is only stopped along with a service counts as one with no
    /// settings.
    pub fn service(&self, unit: &Unit) -> Service {
        let known = self.services.iter().find(|service| service.unit == *unit);
        known.cloned().unwrap_or_else(|| Service::named(unit.clone()))
    }

    pub fn state(&self, unit: &Unit) -> Result<UnitState> {
        control::state(&self.service(unit))
    }

    pub fn state_if_any(&self, unit: &Unit) -> Result<Option<UnitState>> {
        control::state_if_any(&self.service(unit))
    }

    pub fn servers(&self, unit: &Unit, state: &UnitState) -> Servers {
        Servers::of(&self.service(unit), state)
    }

    /// Checks that every unit can be reached, and imports the lines that their launchers have noted outside the store.
    pub fn begin(&self, lock: &StoreLock) -> Result<()> {
        self.store.import_carried(lock, &Running::all_own(), &[]);
        for service in &self.services {
            let state = control::state(service)?;
            let servers = Servers::of(service, &state);
            contained::learn(&self.store, &service.unit, &servers)?;
            let Servers { processes, fronts, .. } = servers;
            self.note_loaded(&service.unit, fronts.iter().flat_map(Endpoint::loaded_models).collect())?;
            self.store.import_carried(lock, &processes, &state.groups);
            let Some(account) = account_of(&state) else { continue };

            let named: BTreeSet<_> = processes.iter().filter_map(cache_of).collect();
            for cache in named.into_iter().map(Into::into).chain(account.home().map(|home| home.join(".cache"))) {
                for profile in self.store.profiles() {
                    profile.import_notes(lock, &cache, &account);
                }
            }
        }
        Ok(())
    }

    fn note_loaded(&self, unit: &Unit, models: Vec<String>) -> Result<()> {
        self.store.change_services(|services| {
            for model in models {
                services.loaded.entry(unit.to_string()).or_default().insert(model, clock::seconds_now());
            }
        })
    }

    pub fn is_running(&self) -> bool {
        self.services.iter().any(|service| control::state(service).is_ok_and(|state| state.is_alive()))
    }

    pub fn processes(&self) -> Vec<Running> {
        let mut processes = Vec::new();
        for service in &self.services {
            if let Ok(state) = control::state(service)
                && state.is_alive()
            {
                processes.extend(Servers::of(service, &state).processes);
            }
        }
        processes
    }

    pub fn is_paused(&self) -> bool {
        !self.pause.borrow().is_empty()
    }

    /// Returns how long the services have been down since this was last called.
    pub fn take_downtime(&self) -> Duration {
        self.downtime.take()
    }

    /// Returns how long the services have been down so far.
    pub fn downtime(&self) -> Duration {
        self.downtime.get() + self.down_since.get().map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Returns the services, except for those that run a llama.cpp which is not the store's.
    pub fn own_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().filter(|service| !self.runs_other_program(service))
    }

    fn runs_other_program(&self, service: &Service) -> bool {
        control::state(service).is_ok_and(|state| Servers::of(service, &state).other_program(&self.store).is_some())
    }

    /// Returns the units that run the build of `profile`, or that may do so.
    pub fn serving(&self, profile: &Store) -> Vec<Unit> {
        let workloads = profile.workloads().unwrap_or_default();
        let mut units = Vec::new();
        for service in self.own_services() {
            let has_workload = workloads.iter().any(|workload| workload.unit.as_deref() == Some(service.unit.as_str()));
            if has_workload || may_run(service, profile) {
                units.push(service.unit.clone());
            }
        }
        units
    }

    /// Stops those of `units` that are meant to run, together with the units that would start them or that stop with
    /// them.
    pub fn stop(&self, units: &[Unit], patience: Patience, access: &dyn Machine) -> Result<()> {
        let running: Vec<_> = self.to_stop(units)?.into_iter().map(|to_stop| to_stop.unit).collect();
        idle::wait(self, &running, patience, access)?;
        // The owner may have stopped one during the wait, which is then not gfxup's to start.
        for ToStop { unit, state, group } in self.to_stop(units)? {
            let servers = self.servers(unit, &state);
            let is_silent = servers.all().any(Endpoint::is_silent);
            let serving = self.look(unit, &state, &servers, patience, is_silent);
            self.store.change_services(|services| {
                // An earlier entry stays if this run made it, or if the server is down now because an earlier run broke
                // it.
                if !services.before.contains_key(unit) || (serving.was_up && !self.is_paused()) {
                    services.before.insert(unit.clone(), serving);
                }
            })?;
            let mut to_restart = self.store.stopped();
            to_restart.retain(|known| !group.contains(known));
            self.remember_to_restart(&[to_restart, group.clone()].concat())?;
            access.tell(Event::Stopping { unit: unit.clone() });
            if state.is_upheld {
                unit_files::UnitFiles::new(&self.store)?.hold_down(unit)?;
            }
            control::stop(&self.service(unit), &group, &servers, is_silent)?;
        }
        Ok(())
    }

    /// Arranges for each failed or hung service to be started again at the end of the run.
    pub fn revive(&self, access: &dyn Machine) -> Result<()> {
        for service in self.own_services() {
            let state = control::state(service)?;
            if state.activity == Activity::Failed {
                self.expect(&service.unit)?;
            } else if !self.is_paused() && Servers::of(service, &state).has_hung(time_limit(&self.store)) {
                self.stop(std::slice::from_ref(&service.unit), Patience::NONE, access)?;
            }
        }
        Ok(())
    }

    /// Finds out what stopping each unit involves. Fails if one of them could not be started again.
    fn to_stop<'a>(&self, units: &'a [Unit]) -> Result<Vec<ToStop<'a>>> {
        let mut to_stop = Vec::new();
        for unit in units {
            let state = self.state(unit)?;
            if self.replaced.borrow().as_ref() != Some(unit)
                && let Some(path) = self.servers(unit, &state).missing_file()
            {
                let problem = Problem::CouldNotRestart { unit: unit.to_string(), path };
                return Err(
                    Error::needs_user(Cause::MISSING_MODEL, problem).hint(Hint::RestoreServedFile(unit.to_string()))
                );
            }
            let mut group = Vec::new();
            match self.service(unit).compose {
                None => collect_group(unit, &mut group)?,
                Some(compose) if state.activity != Activity::Stopped => {
                    compose.require_repeatable()?;
                    group.push(unit.clone());
                }
                Some(_) => {}
            }
            if !group.is_empty() {
                to_stop.push(ToStop { unit, state, group });
            }
        }
        Ok(to_stop)
    }

    /// Notes that these units are to be started, and sees to it that they are even if gfxup is killed.
    fn remember_to_restart(&self, units: &[Unit]) -> Result<()> {
        let mut undoers = Vec::new();
        let mut of_systemd = Vec::new();
        for unit in units {
            match self.service(unit).compose {
                Some(compose) => undoers.push(Undo::arm(RUN_AGAIN, compose.start_line())?),
                None => of_systemd.push(unit.as_str().into()),
            }
        }
        if !of_systemd.is_empty() {
            let first: [OsString; 4] = [
                self.store.stopped_mark().into(),
                unit_files::pause_mark().into(),
                systemd::scope().into(),
                systemd::runtime_folder().into(),
            ];
            undoers.push(Undo::arm(START_AGAIN, first.into_iter().chain(of_systemd))?);
        }
        for earlier in self.pause.replace(undoers) {
            earlier.cancel();
        }
        self.down_since.set(self.down_since.get().or(Some(Instant::now())));
        self.store.mark_stopped(units)
    }

    /// Starts every unit that this run or an earlier one has stopped. One that fails does not keep the others down.
    pub fn start(&self, access: &dyn Machine) -> Result<()> {
        let mut result = Ok(());
        crate::folder::delete(&unit_files::pause_mark());
        for unit in self.store.stopped() {
            if self.state_if_any(&unit)?.is_some_and(|state| state.activity != Activity::Running) {
                access.tell(Event::Starting { unit: unit.clone() });
                result = result.and(control::start(&self.service(&unit)));
            }
        }
        result
    }

    /// Starts the services in the middle of a run. One that does not start is reported when the run ends.
    pub fn resume(&self, access: &dyn Machine) {
        if self.is_paused() {
            let _ = self.start(access);
            self.count_downtime();
        }
    }

    /// Dismisses the helpers that would restart the services. Call it once the services have had their chance to start.
    fn end_pause(&self) {
        for undo in self.pause.take() {
            undo.cancel();
        }
        self.count_downtime();
    }

    fn count_downtime(&self) {
        self.downtime.set(self.downtime());
        self.down_since.set(None);
    }
}

/// Returns the account that a system unit runs as, unless that is root.
pub fn account_of(state: &UnitState) -> Option<Account> {
    let account = Account::named(state.user.as_ref()?)?.in_groups(state.groups.iter().map(String::as_str));
    account.is_to_be_taken().then_some(account)
}

/// Adds `unit` to `group` if it is meant to run, with the units that can start it and those that would stop with it.
fn collect_group(unit: &Unit, group: &mut Vec<Unit>) -> Result<()> {
    if group.contains(unit) {
        return Ok(());
    }
    let Some(state) = unit.state_if_any()? else { return Ok(()) };
    if state.is_transient && state.is_alive() {
        let problem = Problem::TransientUnit { unit: unit.to_string() };
        return Err(Error::needs_user(Cause::SERVICE, problem).hint(Hint::MakeLastingUnit));
    }
    let is_meant_to_run = state.is_alive() || (state.activity == Activity::Failed && group.is_empty());
    if is_meant_to_run {
        group.push(unit.clone());
    }
    for trigger in &state.triggers {
        if !group.contains(trigger) && trigger.state_if_any()?.is_some_and(|state| state.is_alive()) {
            // A trigger is stopped first, or it could start the unit again in between.
            group.insert(0, trigger.clone());
        }
    }
    if is_meant_to_run {
        for dependent in &state.dependents {
            collect_group(dependent, group)?;
        }
    }
    Ok(())
}

/// A service that belongs to no profile may run any, unless its processes show another profile's build.
fn may_run(service: &Service, profile: &Store) -> bool {
    if let Some(own) = &service.profile {
        return *own == profile.label();
    }
    let Ok(state) = control::state(service) else { return true };
    let builds = Servers::of(service, &state).builds(profile);
    builds.is_empty() || builds.iter().any(|id| profile.ids().contains(id))
}

fn cache_of(process: &Running) -> Option<String> {
    let mut variables = process.variables();
    variables.remove("XDG_CACHE_HOME").or(variables.remove("HOME").map(|home| format!("{home}/.cache")))
}
