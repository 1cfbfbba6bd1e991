//! `service stop` and `service start`.

use crate::domain::event::{Event, Reporter};
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::service::WhyUnconfirmed;
use crate::engine::GpuAccess;
use crate::engine::service::{ServiceManager, control};
use crate::error::{Cause, Error, Result};
use crate::llama::Endpoint;
use crate::store::{Store, StoreLock};
use crate::systemd::{self, Activity, Unit};

/// Returns whether it was running. It stays stopped, since gfxup starts only what gfxup stopped for its own ends.
pub fn stop(store: &Store, manager: &ServiceManager, unit: &Unit, progress: &dyn Reporter) -> Result<bool> {
    let _lock = store.lock(progress)?;
    let state = manager.state(unit)?;
    store.mark_stopped(&Vec::from_iter(store.stopped().into_iter().filter(|owed| owed != unit)))?;
    store.change_services(|services| _ = services.before.remove(unit))?;
    let servers = manager.servers(unit, &state);
    control::stop(
        &manager.service(unit),
        std::slice::from_ref(unit),
        &servers,
        servers.all().any(Endpoint::is_silent),
    )?;
    // systemd would otherwise go on calling a unit failed that had crashed before.
    let _ = systemd::run(&["reset-failed"], &[unit]);
    Ok(state.is_alive())
}

/// Waits until the server answers. Returns whether it was not running before.
pub fn start(store: &Store, manager: &ServiceManager, unit: &Unit, progress: &dyn Reporter) -> Result<bool> {
    let lock = store.lock(progress)?;
    let was_running = manager.state(unit)?.activity == Activity::Running;
    let access = GpuAccess::open(manager, &lock, progress)?;
    let started = start_and_confirm(store, &lock, &access, unit);
    started.map_err(|error| systemd::with_log(error, unit))?;
    Ok(!was_running)
}

/// A unit that does not come up is an error, but no build is blamed for it.
pub(super) fn start_and_confirm(store: &Store, lock: &StoreLock, access: &GpuAccess, unit: &Unit) -> Result<()> {
    // It may have listened elsewhere until now.
    store.change_services(|services| _ = services.before.remove(unit))?;
    access.manager.expect(unit)?;
    let told_before = access.events().len();
    let closed = access.close(lock);
    for event in access.events().split_off(told_before) {
        if let Event::Unconfirmed { unit: own, doubt: WhyUnconfirmed::DownBefore(trouble) } = event
            && own == *unit
        {
            let why = Objection::new(Cause::SERVICE, [Evidence::InService { unit: own, trouble }]);
            return Err(Error::failed(Cause::SERVICE, access.reporter.describe(&why)).hint(unit.hint()));
        }
    }
    closed
}
