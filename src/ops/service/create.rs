//! Writes a unit of gfxup's own for a line that has passed, and puts back what was there if the unit does not start.

use std::net::TcpListener;

use super::{Timer, remember, remove, start_and_confirm};
use crate::domain::build::Record;
use crate::domain::event::{Event, NotTaken};
use crate::domain::evidence::Objection;
use crate::domain::service::Service;
use crate::domain::workload::Workload;
use crate::engine::report::{self, RunReport};
use crate::engine::service::ServiceManager;
use crate::engine::service::unit_files::{SavedFiles, Server, UnitFiles};
use crate::engine::{self, Context, RealEffects, Search, choose};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate;
use crate::ops::workload;
use crate::process::running::Address;
use crate::select::Aim;
use crate::store::Store;
use crate::systemd::{self, Activity, Unit};

/// A unit that is to be written.
pub struct NewService {
    pub unit: Unit,
    pub server: Server,
    /// The workload that stands for the unit's line.
    pub workload: Workload,
    /// Whether it is started even if its owner has stopped it.
    pub always_starts: bool,
}

/// The state before the change, which is put back if the new line fails.
struct Earlier {
    files: Option<SavedFiles>,
    service: Option<Service>,
    /// The profile that the service ran, and its workloads.
    profile: Store,
    workloads: Vec<Workload>,
    active: Record,
}

/// `timer` is `None` to leave the nightly update as it is.
pub fn create(context: &Context, new: &NewService, timer: Option<&Timer>) -> Result<RunReport> {
    let Context { store, manager, .. } = *context;
    store.active()?;
    manager.replaced.replace(Some(new.unit.clone()));
    let host = store.host()?;
    let choices = store.choices()?.unwrap_or_default().on(&host);
    let mut search = Search::new(RealEffects::begin(context, host, choices)?);
    let result = replace(&mut search, new, timer);
    let RealEffects { access, site, .. } = &search.effects;
    let result = result.and(access.close(&site.lock));
    let in_use = UnitFiles::new(store)?
        .read_server(&new.unit)?
        .and_then(|command| command.variables.get("LLAMA_CACHE").cloned());
    store.unpin_models(&new.unit, in_use.as_deref().map(AsRef::as_ref));
    Ok(RunReport { error: result.err(), ..RunReport::of_access(access, store) })
}

/// Finds what would keep the unit from being written or from listening, before anything is downloaded or stopped.
pub fn look_ahead(store: &Store, manager: &ServiceManager, unit: &Unit, workload: &Workload) -> Result<()> {
    UnitFiles::new(store)?.require_free(unit)?;
    let settings = workload.line.settings();
    let Some(port) = settings.value("--port").and_then(|port| port.parse::<u16>().ok()) else { return Ok(()) };
    let own = unit.state_if_any()?.map(|state| manager.servers(unit, &state).fronts).unwrap_or_default();
    if own.iter().any(|front| matches!(front.address, Address::Tcp(address) if address.port() == port)) {
        return Ok(());
    }
    for host in settings.value("--host").unwrap_or("127.0.0.1").split(',').filter(|host| !host.ends_with(".sock")) {
        if TcpListener::bind((host, port)).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
            let problem = Problem::PortInUse { port };
            return Err(Error::needs_user(Cause::PORT_IN_USE, problem).hint(Hint::ChoosePort));
        }
    }
    Ok(())
}

fn replace(search: &mut Search<RealEffects>, new: &NewService, timer: Option<&Timer>) -> Result<()> {
    let Context { store, progress, .. } = *search.effects.site.context;
    let unit = &new.unit;
    let files = UnitFiles::new(store)?;
    let activity = unit.state_if_any()?.map(|state| state.activity);
    let service = store.services()?.service(unit).cloned();
    let profile = service
        .as_ref()
        .and_then(|service| service.profile.as_ref())
        .map_or(store.clone(), |name| store.with_profile(name));
    let earlier = Earlier {
        files: files.save_server(unit)?,
        workloads: profile.workloads()?,
        profile,
        service,
        active: store.active()?,
    };
    let tried = try_line(search, new)?;
    let newer = tried.failure().map(|why| newer_release(search, &tried, why)).transpose()?;

    // A change of the check or of the allowance alone cuts no client off.
    let is_as_it_runs = activity == Some(Activity::Running)
        && newer.is_none()
        && earlier.profile.label() == store.label()
        && files.read_server(unit)?.as_ref() == Some(&new.server.command)
        && earlier.workloads.iter().any(|known| known.line == tried.line);
    let RealEffects { access, site, .. } = &search.effects;
    if earlier.files.is_some() && !is_as_it_runs {
        access.stop(std::slice::from_ref(unit))?;
    }
    files.write_server(unit, &new.server)?;
    let service = Service {
        profile: Some(store.label()),
        own_workload: Some(tried.name.clone()),
        ..Service::named(unit.clone())
    };
    super::forget_workload(store, &site.lock, earlier.service.as_ref().unwrap_or(&service))?;
    workload::keep(store, &site.lock, &tried)?;
    remember(store, service, timer, progress)?;
    systemd::run(&["enable"], &[unit])?;
    let mut result = newer.map_or(Ok(()), |newer| search.take(newer).map(drop));

    let RealEffects { access, site, .. } = &search.effects;
    let stays_stopped = !new.always_starts && activity == Some(Activity::Stopped);
    if result.is_ok() && !is_as_it_runs && !stays_stopped {
        result = start_and_confirm(store, &site.lock, access, unit);
    }
    let Err(error) = result else { return Ok(()) };
    let outcome = if let (Some(files), Some(service)) = (&earlier.files, &earlier.service) {
        put_back(search, files, service, &earlier)?;
        Problem::EarlierLineKept
    } else {
        remove(store, &site.lock, |service| service.unit == *unit)?;
        Problem::ServiceRemovedAgain
    };
    Err(systemd::with_log(error.map_problem(outcome), unit))
}

/// Returns the workload with its standing on the active build, which may be a failure.
fn try_line(search: &Search<RealEffects>, new: &NewService) -> Result<Workload> {
    let RealEffects { access, site, .. } = &search.effects;
    let added = workload::try_out(site.context.store, access, new.workload.clone())?;
    match added.obstacle {
        Some(why) if added.keeps_earlier || why.is_about_files() => {
            let problem = Problem::LineNotTried { reason: access.reporter.describe(&why) };
            return Err(engine::undecided(&why, problem));
        }
        Some(why) => access.reporter.tell(&Event::Untried(why)),
        None => {}
    }
    Ok(added.workload)
}

/// Looks for a release that takes a model or a flag which the active build refuses, and passes every other workload.
fn newer_release(
    search: &mut Search<RealEffects>,
    new: &Workload,
    why: &Objection,
) -> Result<engine::Winner<engine::Checked>> {
    let said = search.effects.access.reporter.describe(why);
    let refusal = Error::failed(why.cause.clone(), Problem::LineFails { reason: said });
    if gate::may_need_newer_build(&why.cause) {
        search.effects.stand_in = Some(new.clone());
        let found = search.find(Aim::Upgrade);
        search.effects.stand_in = None;
        if let Some(winner) = found?.filter(|winner| winner.passes(new)) {
            return Ok(winner);
        }
        let events = search.effects.access.events();
        let mut holds = report::rejections(&events).filter(|(_, how)| *how == NotTaken::Held);
        if let Some(other) = holds.find_map(|(hold, _)| hold.workload.as_ref().filter(|name| **name != new.name)) {
            let refusal =
                refusal.map_problem(|problem| Problem::NewerReleaseHeld { problem, workload: other.to_string() });
            let arguments = new.line.arguments.clone();
            return Err(refusal.hint(Hint::ServeFromOwnProfile { name: new.name.to_string(), arguments }));
        }
    }
    let user = new.line.account.as_ref().map(|other| Hint::LetUserServe(other.name()));
    Err(refusal.hint(Hint::CorrectFlags).hints(user))
}

/// Gives a service its earlier line again, after the new one has failed.
fn put_back(search: &Search<RealEffects>, files: &SavedFiles, service: &Service, earlier: &Earlier) -> Result<()> {
    let RealEffects { access, site, .. } = &search.effects;
    let store = site.context.store;
    let lock = &site.lock;
    let unit = &service.unit;
    systemd::run(&["stop"], &[unit])?;
    UnitFiles::new(store)?.restore_server(unit, files)?;
    if let Some(new) = store.services()?.service(unit) {
        super::forget_workload(store, lock, new)?;
    }
    earlier.profile.write_workloads(lock, earlier.workloads.clone())?;
    remember(&earlier.profile, service.clone(), None, access.reporter)?;
    // The newer release may refuse the earlier line.
    if !store.is_active(&earlier.active.build.id) {
        access.stop(&access.manager.serving(store))?;
        let cleared = choose::clear(store, lock, &earlier.active, access.reporter)?;
        access.manager.note_switch(store, &earlier.active, false)?;
        store.activate(lock, &cleared)?;
    }
    start_and_confirm(store, lock, access, unit)
}
