//! Writes a unit of gfxup's own for a line that has passed, and puts back what was there if the unit does not start.

use std::net::TcpListener;

use super::{Timer, remember, remove};
use crate::domain::event::{Event, Reporter};
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::service::{Doubt, Service};
use crate::domain::workload::Workload;
use crate::engine::report::RunReport;
use crate::engine::service::Keeper;
use crate::engine::service::files::{Files, Server};
use crate::engine::{self, Room};
use crate::error::{Cause, Error, Hint, Result};
use crate::ops::workload;
use crate::process::running::Address;
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Unit};

/// A unit that is to be written.
pub struct NewService {
    pub unit: Unit,
    pub server: Server,
    /// The workload that stands for the unit's line.
    pub workload: Workload,
}

/// `timer` is `None` to leave the nightly update as it is.
pub fn create(
    store: &Store,
    keeper: &Keeper,
    new: &NewService,
    timer: Option<&Timer>,
    progress: &dyn Reporter,
) -> Result<RunReport> {
    let files = Files::new(store)?;
    let lock = store.active().and_then(|_| store.lock(progress))?;
    files.require_free(&new.unit)?;
    require_free_port(keeper, new)?;
    keeper.replaced.replace(Some(new.unit.clone()));
    let room = Room::open(keeper, &lock, progress)?;
    let result = try_line(store, &room, new).and_then(|workload| replace(store, &lock, &room, new, &workload, timer));
    let result = result.and(room.close(&lock));
    Ok(RunReport { error: result.err(), ..RunReport::of_room(&room, store) })
}

fn try_line(store: &Store, room: &Room, new: &NewService) -> Result<Workload> {
    let added = workload::try_out(store, room, new.workload.clone())?;
    if let Some(why) = added.workload.failure() {
        let message = format!("nothing was changed, as the line fails: {}", room.reporter.describe(why));
        let user = added.workload.line.account.as_ref().map(|other| Hint::LetUserServe(other.name()));
        return Err(Error::failed(why.cause.clone(), message).hint(Hint::CorrectFlags).hints(user));
    }
    match added.obstacle {
        Some(why) if added.keeps_earlier || why.is_about_files() => {
            let message =
                format!("nothing was changed, as the line could not be tried: {}", room.reporter.describe(&why));
            return Err(engine::undecided(&why, message));
        }
        Some(why) => room.reporter.tell(&Event::Untried(why)),
        None => {}
    }
    Ok(added.workload)
}

fn replace(
    store: &Store,
    lock: &StoreLock,
    room: &Room,
    NewService { unit, server, .. }: &NewService,
    workload: &Workload,
    timer: Option<&Timer>,
) -> Result<()> {
    let files = Files::new(store)?;
    let earlier_files = files.save_server(unit)?;
    let earlier_service = store.services()?.service(unit).cloned();
    let earlier_workloads = store.workloads()?;
    if earlier_files.is_some() {
        room.stop(std::slice::from_ref(unit))?;
    }
    files.write_server(unit, server)?;
    workload::keep(store, lock, workload)?;
    let service = Service {
        profile: Some(store.label()),
        own_workload: Some(workload.name.clone()),
        ..Service::named(unit.clone())
    };
    remember(store, service, timer, room.reporter)?;
    systemd::run(&["enable"], &[unit])?;

    let Some(error) = start(store, lock, room, unit)? else {
        // The service may have moved here from another profile.
        let left = earlier_service.filter(|earlier| earlier.profile != Some(store.label()));
        return left.map_or(Ok(()), |left| super::forget_workload(store, lock, &left));
    };
    let log = systemd::last_log_lines(unit);
    let Some((earlier_files, earlier_service)) = earlier_files.zip(earlier_service) else {
        remove(store, lock, |service| service.unit == *unit)?;
        return Err(Error { message: format!("{}, so it was removed again{log}", error.message), ..error });
    };
    systemd::run(&["stop"], &[unit])?;
    files.restore_server(unit, &earlier_files)?;
    store.forget_notes(lock, |note| note.unit.as_deref() == Some(unit.as_str()));
    store.write_workloads(lock, earlier_workloads)?;
    remember(store, earlier_service, None, room.reporter)?;
    let _ = start(store, lock, room, unit)?;
    Err(Error { message: format!("{}, so it keeps its earlier line{log}", error.message), ..error })
}

/// Starts the unit and waits for it. Returns why it is not serving.
fn start(store: &Store, lock: &StoreLock, room: &Room, unit: &Unit) -> Result<Option<Error>> {
    // It may have listened elsewhere until now.
    store.change_services(|services| _ = services.before.remove(unit))?;
    room.keeper.expect(unit)?;
    let told_before = room.events().len();
    let closed = room.close(lock);
    for event in room.events().split_off(told_before) {
        if let Event::Unconfirmed { unit: own, doubt: Doubt::DownBefore(trouble) } = event
            && own == *unit
        {
            let why = Objection::new(Cause::SERVICE, [Evidence::InService { unit: own, trouble }]);
            return Ok(Some(Error::failed(Cause::SERVICE, room.reporter.describe(&why)).hint(Hint::CorrectFlags)));
        }
    }
    closed.map(|()| None)
}

/// A trial listens on a port of its own, and so would not show this.
fn require_free_port(keeper: &Keeper, new: &NewService) -> Result<()> {
    let settings = new.workload.line.settings();
    let Some(port) = settings.value("--port").and_then(|port| port.parse::<u16>().ok()) else { return Ok(()) };
    let own = new.unit.state_if_any()?.map(|state| keeper.servers(&new.unit, &state).fronts).unwrap_or_default();
    if own.iter().any(|front| matches!(front.address, Address::Tcp(address) if address.port() == port)) {
        return Ok(());
    }
    for host in settings.value("--host").unwrap_or("127.0.0.1").split(',').filter(|host| !host.ends_with(".sock")) {
        if TcpListener::bind((host, port)).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
            let message = format!("nothing was changed, as another program listens on port {port}");
            return Err(Error::needs_user(Cause::PORT_IN_USE, message).hint(Hint::ChoosePort));
        }
    }
    Ok(())
}
