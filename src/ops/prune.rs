//! `prune`.

use crate::engine::situation::{self, Retry};
use crate::error::Result;
use crate::progress::Progress;
use crate::select::{self, Aim, Keep};
use crate::store::{Pruned, Store};

pub fn prune(store: &Store, keep: Keep, progress: &dyn Progress) -> Result<Pruned> {
    if !store.exists() {
        return Ok(Pruned::default());
    }
    let lock = store.lock(progress)?;
    lock.workspace.clear();
    let choices = store.choices()?.unwrap_or_default();
    let situation = situation::read(store, &store.host()?, &choices, Aim::Upgrade, Retry::Never, Vec::new())?;
    let pruned = store.prune(&lock, [select::to_remove(store.ids(), keep, &situation), store.orphans()].concat())?;
    store.release_images(&lock, choices.image(), &[])?;
    Ok(pruned)
}
