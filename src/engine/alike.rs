//! Finds the profiles that an update cannot tell apart. If an update changes nothing in one of them, the others need
//! none.

use super::service::ServiceManager;
use crate::domain::build::Record;
use crate::domain::run::Run;
use crate::domain::state::SteppedBack;
use crate::error::Result;
use crate::store::Store;

/// Everything about one profile that bears on its update.
#[derive(PartialEq)]
pub struct Likeness {
    /// The kept builds. The active one comes first, and carries the choices.
    kept: Vec<Record>,
    stepped_back: Option<SteppedBack>,
}

impl Likeness {
    /// Returns `None` for a profile that needs an update of its own, because it has workloads, a service or something
    /// to repair.
    pub fn of(store: &Store, manager: &ServiceManager) -> Option<Self> {
        let kept = store.kept().ok()?;
        let active = kept.first().filter(|first| store.is_active(&first.build.id))?;
        let is_plain = !store.was_dereferenced()
            && store.shares_launchers(&active.facts.tools)
            && store.workloads().ok()?.is_empty()
            && manager.serving(store).is_empty();
        is_plain.then_some(Self { stepped_back: store.state().ok()?.stepped_back, kept })
    }
}

/// Copies the latest run of `first` into the history of each of the `others`.
pub fn share_run(first: &Store, others: &[&Store]) -> Result<()> {
    let Some(run) = first.history().find(|run| run.profile == first.label()) else { return Ok(()) };
    first.add_to_history(others.iter().map(|other| Run { profile: other.label(), ..run.clone() }))
}
