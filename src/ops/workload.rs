//! `workload add` and `workload remove`.

use crate::domain::build::Record;
use crate::domain::event::Reporter;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::proof::Proof;
use crate::domain::workload::{State, Workload};
use crate::engine::GpuAccess;
use crate::engine::service::ServiceManager;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{self, Contender, NotPassed, baseline};
use crate::evaluate::{self, subjects};
use crate::freshness;
use crate::label::Label;
use crate::learning;
use crate::progress::Unit;
use crate::store::{Store, StoreLock};

pub struct Added {
    pub workload: Workload,
    pub has_changed: bool,
    /// Why it could not be tried, if there was a build to try it on.
    pub obstacle: Option<Objection>,
    /// Whether the earlier workload of this name stays, since it has passed and the new one has not.
    pub keeps_earlier: bool,
}

/// Tries the line at once where it can. A workload of the same name that has passed stays unless the new line passes too.
pub fn add(store: &Store, manager: &ServiceManager, new: Workload, progress: &dyn Reporter) -> Result<Added> {
    let lock = store.lock(progress)?;
    let access = GpuAccess::open(manager, &lock, progress)?;
    let added = try_out(store, &access, new).and_then(|added| {
        if !added.keeps_earlier {
            keep(store, &lock, &added.workload)?;
        }
        Ok(added)
    });
    access.close(&lock).and(added)
}

/// Stores nothing.
pub(in crate::ops) fn try_out(store: &Store, access: &GpuAccess, mut new: Workload) -> Result<Added> {
    let earlier = store.workloads()?.into_iter().find(|known| known.name == new.name);
    let is_same =
        |old: &Workload| (&old.line, old.max_slowdown, &old.check) == (&new.line, new.max_slowdown, &new.check);
    let has_changed = !earlier.as_ref().is_some_and(is_same);
    // If only the allowance or the port has changed, the known answers and the reference still hold.
    if let Some(earlier) = &earlier {
        new.standings.clone_from(&earlier.standings);
        new.unit = new.unit.or(earlier.unit.clone().filter(|_| earlier.line == new.line));
        if freshness::baseline(&new).is_none() {
            new.standings.clear();
        }
    }
    let obstacle = match try_on_active(store, access, &mut new) {
        Err(error) if error.cause == Cause::SERVER_BUSY => {
            Some(Objection::new(error.cause.clone(), [Evidence::Failed { question: None, detail: error.to_string() }]))
        }
        obstacle => obstacle?,
    };
    let keeps_earlier = freshness::state(&new) != State::Proven
        && earlier.is_some_and(|earlier| freshness::state(&earlier) == State::Proven);
    Ok(Added { workload: new, has_changed: has_changed && !keeps_earlier, obstacle, keeps_earlier })
}

/// Gives the workload its standing on the active build, if there is one that works. Returns why it could not be tried.
fn try_on_active(store: &Store, access: &GpuAccess, workload: &mut Workload) -> Result<Option<Objection>> {
    let host = store.host()?;
    let works = |active: &Record| {
        active.proof == Proof::Inference && active.failure.is_none() && evaluate::absence(active, &host).is_none()
    };
    let Some(active) = store.active_if_any()?.filter(works) else { return Ok(None) };
    let build = subjects::of_record(store.build_files(&active)?, &active, &host);
    if freshness::state(workload) == State::Proven {
        return Ok(None);
    }
    let _working = access.reporter.meter(&format!("trying {} on the active build", workload.name), Unit::Steps);
    match baseline::take(Contender { machine: access, workload, build: &*build }) {
        Ok((standing, _)) => workload.set_standing(standing),
        Err(NotPassed::Held(why)) => workload.set_standing(gate::failing(workload, &*build, why)),
        Err(NotPassed::Undecided(_, why)) => return Ok(Some(why.of(workload))),
        Err(NotPassed::Error(error)) => return Err(error),
    }
    Ok(None)
}

pub(super) fn keep(store: &Store, lock: &StoreLock, new: &Workload) -> Result<()> {
    let others = store.workloads()?.into_iter().filter(|known| known.name != new.name);
    store.write_workloads(lock, [new.clone()].into_iter().chain(others).collect())?;
    store.change_ignored(lock, |ignored| ignored.retain(|served| Some(*served) != learning::served_by(new)))
}

pub fn remove(store: &Store, name: &Label, progress: &dyn Reporter) -> Result<()> {
    let served = learning::served_by(&named(store, name)?);
    let lock = store.lock(progress)?;
    let mut workloads = store.workloads()?;
    workloads.retain(|known| known.name != *name);
    store.change_ignored(&lock, |ignored| ignored.extend(served.filter(|served| !ignored.contains(served))))?;
    store.write_workloads(&lock, workloads)
}

/// One of the profile's workloads.
pub fn named(store: &Store, name: &Label) -> Result<Workload> {
    let unknown = || {
        Error::usage(Problem::NoWorkload { profile: store.profile().to_string(), name: name.to_string() })
            .hint(Hint::ListWorkloads)
    };
    store.workloads()?.into_iter().find(|workload| workload.name == *name).ok_or_else(unknown)
}
