//! `service add` and `service remove`.

mod control;
mod create;
mod download;
mod watch;

use std::collections::BTreeMap;

use control::start_and_confirm;
pub use control::{start, stop};
pub use create::{NewService, create, look_ahead};
pub use download::download;
pub use watch::{settle, watch};

use crate::clock;
use crate::domain::event::Reporter;
use crate::domain::service::Service;
use crate::domain::workload::Workload;
use crate::engine::GpuAccess;
use crate::engine::service::ServiceManager;
use crate::engine::service::unit_files::{self, TIMER, UnitFiles};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Unit, calendar};

pub struct Timer<'a> {
    pub is_wanted: bool,
    /// As a calendar expression.
    pub at: Option<&'a str>,
    /// What its runs get of this one's flags and variables.
    pub flags: Vec<&'a str>,
    pub variables: BTreeMap<String, String>,
}

/// Takes a service that is there, as `manager` has it. Returns the profile that it serves.
pub fn adopt(
    store: &Store,
    manager: &ServiceManager,
    unit: &Unit,
    timer: Option<&Timer>,
    progress: &dyn Reporter,
) -> Result<Store> {
    unit_files::require_unreserved(unit)?;
    let service = manager.service(unit);
    let state = manager.state(unit)?;
    if let Some(compose) = &service.compose {
        compose.require_repeatable()?;
        if timer.is_some_and(|timer| timer.is_wanted) {
            systemd::require_manager().map_err(|error| error.hint(Hint::DoWithoutTimer))?;
        }
    }
    let lock = store.require_builds().and_then(|()| store.lock(progress))?;
    if service.compose.is_none() && (state.is_transient || !unit.as_str().ends_with(".service")) {
        let problem = Problem::NotRestartable { unit: unit.to_string() };
        return Err(Error::needs_user(Cause::SERVICE, problem).hint(Hint::MakeLastingUnit));
    }
    let access = GpuAccess::open(manager, &lock, progress)?;
    let has_noted = |profile: &Store| {
        profile.workloads().is_ok_and(|all| all.iter().any(|one| one.unit.as_deref() == Some(unit.as_str())))
    };
    // A server that was started before its launcher could note it is started again.
    let servers = manager.servers(unit, &state);
    if store.is_learning()
        && !store.profiles().any(|profile| has_noted(&profile))
        && servers.processes.iter().any(|process| process.program.starts_with(store.home()))
        && !servers.builds(store).is_empty()
    {
        access.stop(std::slice::from_ref(unit)).and(access.close(&lock))?;
        manager.begin(&lock)?;
    }
    let followed = servers.followed_profile().map(|name| store.with_profile(&name));
    let noting = [store.clone()].into_iter().chain(store.profiles()).find(has_noted);
    let profile = followed.or(noting).unwrap_or(store.clone());
    let service = Service { profile: Some(profile.label()), ..service };
    remember(&profile, service, timer, progress)?;
    Ok(profile)
}

/// Changes what an adopted unit's lines are held to.
pub fn change_workloads(
    store: &Store,
    unit: &Unit,
    change: impl Fn(&mut Workload) -> Result<()>,
    progress: &dyn Reporter,
) -> Result<()> {
    let lock = store.lock(progress)?;
    let mut workloads = store.workloads()?;
    let is_own =
        |workload: &&mut Workload| workload.unit.as_deref() == Some(unit.as_str()) && workload.router().is_none();
    workloads.iter_mut().filter(is_own).try_for_each(change)?;
    store.write_workloads(&lock, workloads)
}

/// `timer` is `None` to leave the nightly update as it is.
fn remember(profile: &Store, service: Service, timer: Option<&Timer>, progress: &dyn Reporter) -> Result<()> {
    let is_compose = service.compose.is_some();
    profile.change_services(|services| {
        if services.service(&service.unit).is_none_or(|known| known.profile != service.profile) {
            // Another profile's probation is no longer this unit's.
            for mut switch in services.switches.clone().into_iter().filter(|switch| switch.profile != profile.label()) {
                switch.units.retain(|unit| *unit != service.unit);
                services.put(switch);
            }
            services.fallbacks.extend(profile.active_id().map(|id| (profile.label(), id)));
        }
        services.remembered.retain(|known| known.unit != service.unit);
        services.remembered.push(service);
    })?;
    match timer {
        // compose needs no systemd, and without a timer neither does gfxup.
        _ if is_compose && timer.is_none_or(|timer| !timer.is_wanted) && systemd::require_manager().is_err() => Ok(()),
        Some(timer) => set_timer(profile, timer, progress),
        None => systemd::run(&["daemon-reload"], &[]).map(drop),
    }
}

fn set_timer(store: &Store, timer: &Timer, progress: &dyn Reporter) -> Result<()> {
    let files = UnitFiles::new(store)?;
    files.write_variables(&timer.variables)?;
    if !timer.is_wanted {
        files.remove_timer()?;
    }
    let has_timer = timer.is_wanted && files.write_timer(timer.at, &timer.flags)?;
    store.change_services(|services| {
        services.timer_since = has_timer.then(|| services.timer_since.unwrap_or_else(clock::seconds_now));
        services.timer_period =
            timer.at.and_then(calendar::longest_gap).or(services.timer_period.filter(|_| has_timer));
    })?;
    systemd::run(&["daemon-reload"], &[])?;
    if has_timer {
        systemd::run(&["enable", "--now"], &[&Unit::own(TIMER)])?;
        if store.services()?.remembered.iter().any(|service| service.compose.is_some()) {
            files.settle_after_boot()?;
        }
    } else if timer.is_wanted {
        progress.warn(&format!("there is a {TIMER} that gfxup did not write for this store, and it stays as it is"));
    }
    Ok(())
}

/// Removes all that gfxup wrote for these, and its own units with the last.
pub fn remove(store: &Store, lock: &StoreLock, is_named: impl Fn(&Service) -> bool) -> Result<Vec<Service>> {
    let (gone, left): (Vec<_>, Vec<_>) = store.services()?.remembered.into_iter().partition(is_named);
    let Ok(files) = UnitFiles::new(store) else { return Ok(Vec::new()) };
    for service in &gone {
        files.remove_service(&service.unit)?;
        forget_workload(store, lock, service)?;
        store.unpin_models(&service.unit, None);
    }
    let had_own_units = left.is_empty() && files.remove_own_units()?;
    if gone.is_empty() && !had_own_units {
        return Ok(gone);
    }
    let is_kept = |unit: &Unit| gone.iter().all(|service| service.unit != *unit);
    store.mark_stopped(&Vec::from_iter(store.stopped().into_iter().filter(is_kept)))?;
    store.change_services(|services| {
        services.before.retain(|unit, _| is_kept(unit));
        services.loaded.retain(|unit, _| gone.iter().all(|service| service.unit.as_str() != unit));
        for mut switch in services.switches.clone() {
            switch.units.retain(is_kept);
            services.put(switch);
        }
        if left.is_empty() {
            services.timer_since = None;
            services.timer_period = None;
        }
        services.remembered = left;
    })?;
    // The files are gone even where the manager is out of reach.
    let _ = systemd::run(&["daemon-reload"], &[]);
    Ok(gone)
}

/// Drops what stands for a unit that gfxup wrote. An adopted unit goes on running, and so keeps its workloads.
fn forget_workload(store: &Store, lock: &StoreLock, service: &Service) -> Result<()> {
    let profile = service.profile.as_ref().map(|name| store.with_profile(name)).filter(Store::has_profile);
    let Some(profile) = profile.filter(|_| service.own_workload.is_some()) else { return Ok(()) };
    let unit = Some(service.unit.as_str());
    let mut workloads = profile.workloads()?;
    workloads.retain(|workload| {
        Some(&workload.name) != service.own_workload.as_ref()
            && (workload.learnt.is_none() || workload.unit.as_deref() != unit)
    });
    profile.forget_notes(lock, |note| note.unit.as_deref() == unit);
    profile.write_workloads(lock, workloads)
}
