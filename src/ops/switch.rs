//! `use` and `rollback`: back to a kept build, offline, with the choices that it was installed with.

use crate::domain::build::Record;
use crate::domain::event::{Event, Reporter};
use crate::domain::state::SteppedBack;
use crate::engine::report::{self, RunReport};
use crate::engine::service::ServiceManager;
use crate::engine::{GpuAccess, choose};
use crate::error::{Cause, Result};
use crate::evaluate::gate::Machine;
use crate::store::{Store, StoreLock};

/// An error means that no build was named, or that nothing could be begun.
pub fn switch(
    store: &Store,
    manager: &ServiceManager,
    name: impl FnOnce(&Store) -> Result<Record>,
    progress: &dyn Reporter,
) -> Result<RunReport> {
    if store.claims().is_empty() || !store.has_profile() {
        store.require_builds()?;
    }
    let lock = store.lock(progress)?;
    let record = name(store)?;
    let access = GpuAccess::open(manager, &lock, progress)?;
    let stepped_back = store.state()?.stepped_back;
    let result = take(store, &lock, &access, &record);
    let result = result.and(access.close(&lock));
    let undone = report::undone(&access).filter(|_| !store.is_active(&record.build.id));
    if undone.is_some() {
        store.change_state(&lock, |state| state.stepped_back = stepped_back)?;
    }
    Ok(RunReport { error: result.err().or(undone), ..RunReport::of_access(&access, store) })
}

fn take(store: &Store, lock: &StoreLock, access: &GpuAccess, record: &Record) -> Result<()> {
    let cleared = match choose::clear(store, lock, record, access.reporter) {
        Err(error) if error.cause == Cause::OUT_OF_VRAM && access.manager.is_running() => {
            access.stop_all_services().and_then(|()| choose::clear(store, lock, record, access.reporter))
        }
        cleared => cleared,
    }?;
    let from = store.active_id();
    let to = record.build.id.clone();
    if from.as_ref() != Some(&to) {
        access.stop(&access.manager.serving(store))?;
        access.manager.note_switch(store, record, false)?;
    }
    if let Some(Record { build, plan, .. }) = store.active_if_any()?.filter(|left| left.build.id != to) {
        let to = Some(record.plan.backend);
        let left = SteppedBack {
            backend: plan.backend,
            publisher: build.publisher,
            tag: build.tag,
            identity: Some(build.identity),
            commit: build.commit,
            to,
        };
        store.change_state(lock, |state| state.stepped_back = Some(left))?;
    }
    let mends_launchers = !store.broken_launchers(&record.facts.tools)?.is_empty();
    store.activate(lock, &cleared)?;
    if from.as_ref() != Some(&to) {
        access.tell(Event::Switched { from, to });
    } else if mends_launchers {
        access.tell(Event::Changed);
    }
    Ok(())
}
