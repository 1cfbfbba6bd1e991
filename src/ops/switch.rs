//! `use` and `rollback`: back to a kept build, offline, with the choices that it was installed with.

use crate::domain::build::Record;
use crate::domain::event::{Event, Reporter};
use crate::domain::state::SteppedBack;
use crate::engine::report::{self, RunReport};
use crate::engine::service::Keeper;
use crate::engine::{Room, choose};
use crate::error::{Cause, Result};
use crate::evaluate::gate::Machine;
use crate::store::{Store, StoreLock};

/// An error means that no build was named, or that nothing could be begun.
pub fn switch(
    store: &Store,
    keeper: &Keeper,
    name: impl FnOnce(&Store) -> Result<Record>,
    progress: &dyn Reporter,
) -> Result<RunReport> {
    if store.claims().is_empty() || !store.has_profile() {
        store.require_builds()?;
    }
    let lock = store.lock(progress)?;
    let (record, room) = (name(store)?, Room::open(keeper, &lock, progress)?);
    let (stepped_back, result) = (store.state()?.stepped_back, take(store, &lock, &room, &record));
    let result = result.and(room.close(&lock));
    let undone = report::undone(&room).filter(|_| !store.is_active(&record.build.id));
    if undone.is_some() {
        store.change_state(&lock, |state| state.stepped_back = stepped_back)?;
    }
    Ok(RunReport { error: result.err().or(undone), ..RunReport::of_room(&room, store) })
}

fn take(store: &Store, lock: &StoreLock, room: &Room, record: &Record) -> Result<()> {
    let cleared = match choose::clear(store, lock, record, room.reporter) {
        Err(error) if error.cause == Cause::OUT_OF_VRAM && room.keeper.is_running() => {
            room.make_room().and_then(|()| choose::clear(store, lock, record, room.reporter))
        }
        cleared => cleared,
    }?;
    let (from, to) = (store.active_id(), record.build.id.clone());
    if from.as_ref() != Some(&to) {
        room.stop(&room.keeper.serving(store))?;
        room.keeper.note_switch(store, record, false)?;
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
        room.tell(Event::Switched { from, to });
    } else if mends_launchers {
        room.tell(Event::Changed);
    }
    Ok(())
}
