//! `workload add` and `workload remove`.

use crate::checks::Layout;
use crate::domain::event::Reporter;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::proof::Proof;
use crate::domain::workload::Workload;
use crate::engine::Room;
use crate::engine::service::Keeper;
use crate::error::{Cause, Error, Hint, Result};
use crate::evaluate::gate::{self, Stop, Trial};
use crate::evaluate::{self, subjects};
use crate::label::Label;
use crate::progress::Unit;
use crate::store::{Store, StoreLock};

pub struct Added {
    pub workload: Workload,
    pub has_changed: bool,
    /// Why it could not be tried, if there was a build to try it on.
    pub obstacle: Option<Objection>,
}

/// Tries the line at once where it can. The baseline of a workload of the same name stands until the new one succeeds.
pub fn add(store: &Store, keeper: &Keeper, new: Workload, progress: &dyn Reporter) -> Result<Added> {
    let lock = store.lock(progress)?;
    let room = Room::open(keeper, &lock, progress)?;
    let added = try_out(store, &room, new).and_then(|added| keep(store, &lock, &added.workload).map(|()| added));
    room.close(&lock).and(added)
}

/// Stores nothing.
pub(super) fn try_out(store: &Store, room: &Room, mut new: Workload) -> Result<Added> {
    let (host, mut workloads, progress) = (store.host()?, store.workloads()?, room.reporter);
    let old = workloads.extract_if(.., |known| known.name == new.name).next();
    let has_changed = old
        .as_ref()
        .is_none_or(|old| (&old.line, old.max_slowdown, &old.check) != (&new.line, new.max_slowdown, &new.check));
    new.baseline = old.and_then(|old| old.baseline);
    let active = store.active_if_any()?.filter(|active| active.proof == Proof::Inference && active.failure.is_none());
    let mut obstacle = None;
    if let Some(active) = active.filter(|active| evaluate::absence(active, &host).is_none()) {
        let subject = subjects::of_record(Layout::inside(&store.files(&active.build.id))?, &active, &host);
        let _working = progress.meter(&format!("trying {} on the active build", new.name), Unit::Steps);
        match gate::take_baseline(Trial { machine: room, workload: &new, subject: &subject }) {
            Ok((baseline, _)) => new.baseline = Some(baseline),
            Err(Stop::Held(why)) => new.failure = Some(why.of(&new)),
            Err(Stop::Undecided(why)) => obstacle = Some(why.of(&new)),
            Err(Stop::Error(error)) if error.cause == Cause::SERVER_BUSY => {
                obstacle =
                    Some(Objection::new(error.cause, [Evidence::Failed { question: None, detail: error.message }]))
            }
            Err(Stop::Error(error)) => return Err(error),
        }
    }
    Ok(Added { workload: new, has_changed, obstacle })
}

pub(super) fn keep(store: &Store, lock: &StoreLock, new: &Workload) -> Result<()> {
    let others = store.workloads()?.into_iter().filter(|known| known.name != new.name);
    store.write_workloads(lock, [new.clone()].into_iter().chain(others).collect())?;
    store.change_ignored(lock, |ignored| ignored.retain(|served| Some(*served) != new.served()))
}

pub fn remove(store: &Store, name: &Label, progress: &dyn Reporter) -> Result<()> {
    let served = named(store, name)?.served();
    let (lock, mut workloads) = (store.lock(progress)?, store.workloads()?);
    workloads.retain(|known| known.name != *name);
    store.change_ignored(&lock, |ignored| ignored.extend(served.filter(|served| !ignored.contains(served))))?;
    store.write_workloads(&lock, workloads)
}

/// One of the profile's workloads.
pub fn named(store: &Store, name: &Label) -> Result<Workload> {
    let unknown = || {
        Error::usage(format!("the profile `{}` has no workload `{name}`", store.profile())).hint(Hint::ListWorkloads)
    };
    store.workloads()?.into_iter().find(|workload| workload.name == *name).ok_or_else(unknown)
}
