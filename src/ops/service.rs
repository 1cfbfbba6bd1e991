//! `service add` and `service remove`, and what the units that gfxup writes run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::workload;
use crate::domain::build;
use crate::domain::event::{Event, Reporter};
use crate::domain::evidence::Objection;
use crate::domain::service::{Doubt, LAST_CRASH, Service};
use crate::domain::workload::Workload;
use crate::engine::Room;
use crate::engine::report::RunReport;
use crate::engine::service::files::{Files, SETTLER, Server, TIMER};
use crate::engine::service::{Keeper, builds_in};
use crate::error::{Cause, Error, Hint, Result};
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Activity, Unit};

pub struct Timer<'a> {
    pub is_wanted: bool,
    /// As `HH:MM`.
    pub at: Option<&'a str>,
    /// What its runs get of this one's flags and variables.
    pub flags: Vec<&'a str>,
    pub variables: BTreeMap<String, String>,
}

/// Writes a unit for a line that has passed, starts it and waits for it.
pub fn create(
    store: &Store,
    keeper: &Keeper,
    unit: &Unit,
    (server, line): (Server, Workload),
    timer: &Timer,
    progress: &dyn Reporter,
) -> Result<RunReport> {
    let (files, lock) = (Files::new(store)?, store.active().and_then(|_| store.lock(progress))?);
    if !files.is_free(unit)? {
        return Err(
            Error::usage(format!("there is a {unit} already, which gfxup did not write")).hint(Hint::NameOtherUnit)
        );
    }
    let room = Room::open(keeper, &lock, progress)?;
    let written = workload::try_out(store, &room, line).and_then(|added| {
        let failed = |why: &Objection| {
            let message = format!("no unit was written, as the line fails: {}", progress.describe(why));
            let error = Error::failed(why.cause.clone(), message).hint(Hint::CorrectFlags);
            added.workload.line.account.iter().fold(error, |error, other| error.hint(Hint::LetUserServe(other.name())))
        };
        added.workload.failure().map_or(Ok(()), |why| Err(failed(why)))?;
        if let Some(why) = added.obstacle.as_ref().filter(|why| added.keeps_earlier || why.is_about_files()) {
            return Err(crate::engine::undecided(
                why,
                format!("nothing was changed, as the line could not be tried: {}", progress.describe(why)),
            ));
        }
        added.obstacle.into_iter().for_each(|why| progress.tell(&Event::Untried(why)));
        room.stop(&Vec::from_iter(files.is_ours(unit.as_str()).then(|| unit.clone())))?;
        files.write_server(unit, &server)?;
        workload::keep(store, &lock, &added.workload)?;
        remember(
            store,
            Service { unit: unit.clone(), profile: Some(store.label()), own_workload: Some(added.workload.name) },
            timer,
            progress,
        )?;
        systemd::run(&["enable"], &[unit])?;
        // It may have listened elsewhere until now.
        store.change_services(|services| _ = services.before.remove(unit))?;
        keeper.expect(unit)
    });
    let result = written.and(room.close(&lock));
    let down = room.events().into_iter().find_map(|event| match event {
        Event::Unconfirmed { unit: own, doubt: Doubt::DownBefore(trouble) } if own == *unit => Some(trouble),
        _ => None,
    });
    let down = down.map(|trouble| {
        let why = Objection::new(
            Cause::SERVICE,
            [crate::domain::evidence::Evidence::InService { unit: unit.clone(), trouble }],
        );
        Error::failed(Cause::SERVICE, progress.describe(&why)).hint(unit.hint())
    });
    Ok(RunReport { error: result.err().or(down), ..RunReport::of_room(&room, store) })
}

/// Takes a unit that is there. Returns the profile that it serves.
pub fn adopt(store: &Store, keeper: &Keeper, unit: &Unit, timer: &Timer, progress: &dyn Reporter) -> Result<Store> {
    let (state, lock) = (unit.state()?, store.require_builds().and_then(|()| store.lock(progress))?);
    if state.is_transient || !unit.as_str().ends_with(".service") {
        return Err(Error::needs_user(
            Cause::SERVICE,
            format!("{unit} is not a service that can be stopped and started again"),
        )
        .hint(Hint::MakeLastingUnit));
    }
    let room = Room::open(keeper, &lock, progress)?;
    let has_noted = |profile: &Store| {
        profile.workloads().is_ok_and(|all| all.iter().any(|one| one.unit.as_deref() == Some(unit.as_str())))
    };
    // A server that was started before its launcher could note it is started again.
    if store.is_learning()
        && !store.profiles().any(|profile| has_noted(&profile))
        && !builds_in(store, &state).is_empty()
    {
        room.stop(std::slice::from_ref(unit)).and(room.close(&lock))?;
        keeper.begin(&lock)?;
    }
    let profile = [store.clone()].into_iter().chain(store.profiles()).find(has_noted).unwrap_or(store.clone());
    let own_workload =
        keeper.services.iter().find(|known| known.unit == *unit).and_then(|known| known.own_workload.clone());
    remember(store, Service { unit: unit.clone(), profile: Some(profile.label()), own_workload }, timer, progress)?;
    Ok(profile)
}

fn remember(store: &Store, service: Service, timer: &Timer, progress: &dyn Reporter) -> Result<()> {
    let files = Files::new(store)?;
    files.write_watch(&service.unit, &timer.variables)?;
    let has_timer = timer.is_wanted && files.write_timer(timer.at, &timer.flags)?;
    store.change_services(|services| {
        services.remembered.retain(|known| known.unit != service.unit);
        services.remembered.push(service);
        services.timer_since = services.timer_since.or(has_timer.then(build::seconds_now));
    })?;
    systemd::run(&["daemon-reload"], &[])?;
    if has_timer {
        systemd::run(&["enable", "--now"], &[&Unit::own(TIMER)])?;
    } else if timer.is_wanted {
        progress.warn(&format!("there is a {TIMER} that gfxup did not write for this store, and it stays as it is"));
    }
    Ok(())
}

/// Removes all that gfxup wrote for these, and the timer with the last.
pub fn remove(store: &Store, lock: &StoreLock, is_named: impl Fn(&Service) -> bool) -> Result<Vec<Service>> {
    let (gone, left): (Vec<_>, Vec<_>) = store.services()?.remembered.into_iter().partition(is_named);
    if gone.is_empty() {
        return Ok(gone);
    }
    let files = Files::new(store)?;
    for Service { unit, profile, own_workload } in &gone {
        files.remove_service(unit)?;
        if let Some(profile) = profile.as_ref().map(|name| store.with_profile(name)).filter(Store::has_profile) {
            let mut workloads = profile.workloads()?;
            workloads.retain(|workload| Some(&workload.name) != own_workload.as_ref());
            profile.write_workloads(lock, workloads)?;
            profile.forget_notes(lock, |note| own_workload.is_some() && note.unit.as_deref() == Some(unit.as_str()));
        }
    }
    if left.is_empty() {
        files.remove_timer()?;
    }
    let is_kept = |unit: &Unit| gone.iter().all(|service| service.unit != *unit);
    store.mark_stopped(&Vec::from_iter(store.stopped().into_iter().filter(is_kept)))?;
    store.change_services(|services| {
        services.before.retain(|unit, _| is_kept(unit));
        services.switches.retain(|switch| switch.units.iter().all(is_kept));
        services.timer_since = services.timer_since.filter(|_| !left.is_empty());
        services.remembered = left;
    })?;
    // The files are gone even where the manager is out of reach.
    let _ = systemd::run(&["daemon-reload"], &[]);
    Ok(gone)
}

/// systemd waits for this, so whatever follows from a crash is left to another unit.
pub fn count_crash(store: &Store, unit: &Unit) -> Result<()> {
    let mut switches = store.services()?.switches.into_iter();
    if switches.any(|switch| switch.units.contains(unit) && switch.is_on_probation(build::seconds_now())) {
        store.count_crash(unit)?;
        systemd::run(&["start", "--no-block"], &[&Unit::own(SETTLER)])?;
    }
    Ok(())
}

/// Finishes what a killed run left, and acts on crashes. `None` if there was nothing to do.
pub fn settle(store: &Store, keeper: &Keeper, progress: &dyn Reporter) -> Result<Option<RunReport>> {
    if !keeper.has_unfinished_work()? {
        return Ok(None);
    }
    let lock = store.lock(progress)?;
    let room = Room::open(keeper, &lock, progress)?;
    let mut result = Ok(());
    // A unit that systemd does not restart gets its further chances here, and may crash again meanwhile.
    for _ in 0..LAST_CRASH {
        let (crashes, began) = (store.crashes(), Instant::now());
        let is_ending = |unit: &Unit| unit.state().is_ok_and(|state| state.activity == Activity::Stopping);
        while crashes.iter().any(is_ending) && began.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(50));
        }
        result = if crashes.is_empty() { Ok(()) } else { keeper.revive() }.and_then(|()| room.close(&lock));
        if store.crashes().len() <= crashes.len() {
            break;
        }
    }
    let report = RunReport { error: result.err(), ..RunReport::of_room(&room, store) };
    Ok(Some(report).filter(|report| report.error.is_some() || !report.events.is_empty()))
}
