//! `service stop` and `service start`.

use crate::domain::event::{Event, Reporter};
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::service::Doubt;
use crate::engine::Room;
use crate::engine::service::{Keeper, manager};
use crate::error::{Cause, Error, Result};
use crate::llama::Endpoint;
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Activity, Unit};

/// Returns whether it was running. It stays stopped, since gfxup starts only what gfxup stopped for its own ends.
pub fn stop(store: &Store, keeper: &Keeper, unit: &Unit, progress: &dyn Reporter) -> Result<bool> {
    let _lock = store.lock(progress)?;
    let state = keeper.state(unit)?;
    store.mark_stopped(&Vec::from_iter(store.stopped().into_iter().filter(|owed| owed != unit)))?;
    store.change_services(|services| _ = services.before.remove(unit))?;
    let servers = keeper.servers(unit, &state);
    manager::stop(&keeper.service(unit), std::slice::from_ref(unit), &servers, servers.all().any(Endpoint::is_silent))?;
    // systemd would otherwise go on calling a unit failed that had crashed before.
    let _ = systemd::run(&["reset-failed"], &[unit]);
    Ok(state.is_alive())
}

/// Waits until the server answers. Returns whether it was not running before.
pub fn start(store: &Store, keeper: &Keeper, unit: &Unit, progress: &dyn Reporter) -> Result<bool> {
    let lock = store.lock(progress)?;
    let was_running = keeper.state(unit)?.activity == Activity::Running;
    let room = Room::open(keeper, &lock, progress)?;
    let started = start_and_confirm(store, &lock, &room, unit);
    started.map_err(|error| Error { message: error.message + &systemd::last_log_lines(unit), ..error })?;
    Ok(!was_running)
}

/// A unit that does not come up is an error, but no build is blamed for it.
pub(super) fn start_and_confirm(store: &Store, lock: &StoreLock, room: &Room, unit: &Unit) -> Result<()> {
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
            return Err(Error::failed(Cause::SERVICE, room.reporter.describe(&why)).hint(unit.hint()));
        }
    }
    closed
}
