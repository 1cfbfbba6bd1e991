//! `status`, and the entry in the history that it will go by. It runs no build, and needs no network and no lock.

use crate::domain::build;
use crate::domain::concern::{ProfileStatus, ServiceStatus, Status};
use crate::domain::recent::{self, Change};
use crate::domain::run::{Command, Run};
use crate::engine::report::RunReport;
use crate::engine::service::{Keeper, builds_in};
use crate::error::{Cause, Result};
use crate::host::{Sysroot, Versions};
use crate::manifests::failures;
use crate::store::Store;

/// The store's own profile comes first, and then the others that have a build.
pub fn read(store: &Store, keeper: &Keeper) -> Result<Status> {
    let (services, is_busy) = (store.services()?, store.is_locked());
    let others = store.profiles().filter(|other| other.profile() != store.profile() && other.active_id().is_some());
    let own = Some(store.clone()).filter(|own| {
        own.active_id().is_some() || !own.is_default() || store.profiles().all(|other| other.active_id().is_none())
    });
    let mut profiles: Vec<_> = own
        .into_iter()
        .chain(others)
        .map(|profile| {
            let switch = services
                .switches
                .iter()
                .find(|switch| switch.profile == profile.label() && profile.is_active(&switch.to));
            ProfileStatus {
                name: profile.label(),
                active: profile.active(),
                choices: profile.choices().ok().flatten().unwrap_or_default(),
                rolled_back_from: profile.state().ok().and_then(|state| Some(state.stepped_back?.tag)),
                workloads: profile.workloads(),
                last_run: None,
                last_update: None,
                probation_since: switch
                    .filter(|switch| switch.is_on_probation(build::seconds_now()))
                    .map(|switch| switch.time),
            }
        })
        .collect();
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
    let of_service = |service: &crate::domain::service::Service| {
        let state = service.unit.state();
        ServiceStatus {
            service: service.clone(),
            builds: state.iter().flat_map(|state| builds_in(store, state)).collect(),
            activity: state.map(|state| state.activity),
            is_paused: is_busy && store.stopped().contains(&service.unit),
        }
    };
    Ok(Status {
        profiles,
        services: keeper.services.iter().map(of_service).collect(),
        timer_since: services.timer_since,
    })
}

/// Adds a run to the history. Returns the status if this run is the first after which it needs the owner.
pub fn record(store: &Store, keeper: &Keeper, command: Command, report: &RunReport) -> Result<Option<Status>> {
    let (mut status, time) = (read(store, keeper)?, build::seconds_now());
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
    status.services.iter_mut().for_each(|service| service.is_paused |= keeper.is_paused());
    let needs_owner = !status.concerns(time).is_empty();
    let is_news = needs_owner && !store.history().next().is_some_and(|last| last.needs_owner);
    store.add_to_history([Run { needs_owner, ..run }])?;
    Ok(is_news.then_some(status))
}

/// Those of the last week's changes on this machine that have brought on `cause` for others.
pub fn changes_behind(store: &Store, cause: &Cause) -> Result<Vec<Change>> {
    let today = Versions::read(&Sysroot::from_env()?);
    let mut changes = recent::changes(store.history(), &store.label(), &today, build::seconds_now());
    changes.retain(|change| failures::advice(cause).is_some_and(|advice| advice.follows.contains(&change.part)));
    Ok(changes)
}
