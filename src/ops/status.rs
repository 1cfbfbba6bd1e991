//! `status`, and the entry in the history that it will go by. It runs no build, and needs no network and no lock.

use std::time::Duration;

use crate::clock;
use crate::clock::DAY;
use crate::domain::concern::{ProfileStatus, ServerStatus, ServiceStatus, Status, Timer};
use crate::domain::recent::{self, Change};
use crate::domain::run::{Command, Run};
use crate::domain::service::{Service, Services};
use crate::engine::report::RunReport;
use crate::engine::service::unit_files::UnitFiles;
use crate::engine::service::{Servers, ServiceManager, control};
use crate::error::{Cause, Error, Problem, Result};
use crate::evaluate::gate::files;
use crate::folder;
use crate::host::{Sysroot, Versions};
use crate::llama::Endpoint;
use crate::manifests::failures;
use crate::store::Store;
use crate::store::config::Config;
use crate::systemd::Activity;

/// No release of llama.cpp can be downloaded and unpacked in less.
const LEAST_ROOM: u64 = 64 << 20;
/// A sound server responds between two batches, and a GPU takes less than this for one.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The store's own profile comes first, and then the others that have a build.
pub fn read(store: &Store, manager: &ServiceManager) -> Status {
    let services = store.services();
    let mut obstacles = Vec::from_iter(services.as_ref().err().cloned());
    obstacles.extend(Config::read(store.home()).err());
    if let Some(free) = folder::free_space(store.home()).filter(|free| *free < LEAST_ROOM && store.exists()) {
        obstacles.push(Error::disk_full(Problem::DiskNearlyFull { store: store.home().into(), free }));
    }
    let services = services.unwrap_or_default();

    let others = store.profiles().filter(|other| other.profile() != store.profile() && other.active_id().is_some());
    let own = Some(store.clone()).filter(|own| {
        own.active_id().is_some() || !own.is_default() || store.profiles().all(|other| other.active_id().is_none())
    });
    let mut profiles: Vec<_> = own.into_iter().chain(others).map(|profile| of_profile(&profile, &services)).collect();
    for run in store.history() {
        if let Some(profile) = profiles.iter_mut().find(|profile| profile.name == run.profile) {
            profile.last_update =
                profile.last_update.take().or(Some(run.clone()).filter(|run| run.command == Command::Update));
            profile.last_run.get_or_insert(run);
        }
        if profiles.iter().all(|profile| profile.last_update.is_some()) {
            break;
        }
    }
    let timer = services.timer_since.map(|since| Timer {
        since,
        period: services.timer_period.unwrap_or(DAY),
        calendar: UnitFiles::new(store).ok().and_then(|files| files.timer_calendar()),
    });
    let services = manager.services.iter().map(|service| of_service(store, service, &profiles)).collect();
    Status { profiles, services, timer, obstacles }
}

fn of_profile(profile: &Store, services: &Services) -> ProfileStatus {
    let switch =
        services.switches.iter().find(|switch| switch.profile == profile.label() && profile.is_active(&switch.to));
    let workloads = profile.workloads();
    let needed =
        workloads.iter().flatten().filter(|one| one.is_guarded() && !one.is_spare() && one.failure().is_none());
    ProfileStatus {
        name: profile.label(),
        active: profile.active(),
        choices: profile.choices().ok().flatten().unwrap_or_default(),
        rolled_back_from: profile.state().ok().and_then(|state| Some(state.stepped_back?.tag)),
        missing_files: needed.filter_map(|workload| Some(files::inspect(workload).err()?.of(workload))).collect(),
        workloads,
        last_run: None,
        last_update: None,
        probation_since: switch.filter(|switch| switch.is_on_probation(clock::seconds_now())).map(|switch| switch.time),
    }
}

fn of_service(store: &Store, service: &Service, profiles: &[ProfileStatus]) -> ServiceStatus {
    let state = control::state(service);
    let running = state.as_ref().ok().filter(|state| matches!(state.activity, Activity::Running | Activity::Starting));
    let mut workloads = profiles.iter().flat_map(|profile| profile.workloads.iter().flatten());
    // A unit that has started a launcher is known to serve from its own processes.
    let must_listen = workloads.any(|workload| workload.unit.as_deref() == Some(service.unit.as_str()));
    let profile = service.profile.as_ref().map_or(store.clone(), |name| store.with_profile(name));
    let awaits_restart = store.stopped().contains(&service.unit);
    ServiceStatus {
        service: service.clone(),
        server: running.map(|state| of_server(&profile, &Servers::of(service, state), must_listen)),
        activity: state.map(|state| state.activity),
        awaits_restart,
        is_paused: awaits_restart && store.is_locked(),
    }
}

fn of_server(store: &Store, servers: &Servers, must_listen: bool) -> ServerStatus {
    let models = |front: &Endpoint| front.title.clone().map_or_else(|| front.loaded_models(), |title| vec![title]);
    ServerStatus {
        health: servers.health(store, must_listen, LONGEST_SILENCE),
        builds: servers.builds(store),
        other_program: servers.other_program(store),
        url: servers.fronts.first().map(Endpoint::url_for_others),
        models: servers.fronts.first().map(models).unwrap_or_default(),
        is_one_model: servers.fronts.iter().any(|front| front.title.is_some()),
        needs_key: servers.fronts.iter().any(Endpoint::has_key),
        missing_file: servers.missing_file(),
        open_address: servers.open_address(),
    }
}

/// Adds a run to the history. Returns the status if this run is the first after which it needs the owner.
pub fn record(store: &Store, manager: &ServiceManager, command: Command, report: &RunReport) -> Result<Option<Status>> {
    let mut status = read(store, manager);
    let time = clock::seconds_now();
    let Some(own) = status.profiles.iter_mut().find(|profile| profile.name == store.label()) else { return Ok(None) };
    let run = Run {
        build: store.active_id(),
        error: report.error.as_ref().map(Into::into),
        events: report.events.clone(),
        downtime_seconds: report.downtime.as_secs_f64(),
        host: Versions::read(&Sysroot::from_env()?),
        ..Run::new(time, command, store.label())
    };
    let run = run.after(own.last_run.as_ref(), report.active.as_ref().map(|active| &active.build));
    own.last_update = Some(run.clone()).filter(|_| command == Command::Update).or(own.last_update.take());
    own.last_run = Some(run.clone());
    // Between two profiles' updates a service is down on purpose.
    status.services.iter_mut().for_each(|service| service.is_paused |= manager.is_paused());
    let needs_owner = !status.concerns(time).is_empty();
    let is_news = needs_owner && !store.history().next().is_some_and(|last| last.needs_owner);
    // On a full disk the run cannot be recorded, and the owner must hear of that all the more.
    match store.add_to_history([Run { needs_owner, ..run }]) {
        Err(error) if !needs_owner => Err(error),
        _ => Ok(is_news.then_some(status)),
    }
}

/// Those of the last week's changes on this machine that have brought on `cause` for others.
pub fn changes_behind(store: &Store, cause: &Cause) -> Result<Vec<Change>> {
    let today = Versions::read(&Sysroot::from_env()?);
    let mut changes = recent::changes(store.history(), &store.label(), &today, clock::seconds_now());
    changes.retain(|change| failures::advice(cause).is_some_and(|advice| advice.follows.contains(&change.part)));
    Ok(changes)
}
