//! `pin`: changes which release `update` keeps to, and no other choice.

use crate::container::Reference;
use crate::domain::build::Record;
use crate::domain::choices::Choices;
use crate::error::{Error, Hint, Problem, Result};
use crate::progress::Progress;
use crate::publisher::Tag;
use crate::store::Store;

/// `choices` pinned to `tag`, or with none free of any pin, a lock file's too.
pub fn with_pin(choices: &Choices, tag: Option<Tag>) -> Result<Choices> {
    match (choices.own_files().or(choices.own_source()), &tag) {
        (Some(own), Some(_)) => {
            Err(Error::usage(Problem::NoReleasesToPin { source: own.to_string() }).hint(Hint::Install))
        }
        (_, None) if choices.image().is_some_and(Reference::is_pinned) => {
            Err(Error::usage(Problem::PinnedByDigest).hint(Hint::NameOtherImage))
        }
        (_, Some(_)) if choices.locked.is_some() => Err(Error::usage(Problem::PinnedByLockFile).hint(Hint::Unpin)),
        _ => Ok(Choices { tag, locked: None, locked_wheels: Vec::new(), lock_file: None, ..choices.clone() }),
    }
}

/// Pins the active build or lifts its pin, and lifts a rollback. Says whether that changed anything.
pub fn set(store: &Store, is_pinned: bool, progress: &dyn Progress) -> Result<bool> {
    store.require_builds()?;
    let lock = store.lock(progress)?;
    let active = store.active()?;
    let before = store.choices()?.unwrap_or_default();
    let choices = with_pin(&before, is_pinned.then(|| active.build.tag.clone()))?;
    let has_changed = choices != before || store.state()?.stepped_back.is_some();
    store.write_record(&Record { choices: choices.clone(), ..active })?;
    store.change_state(&lock, |state| (state.choices, state.stepped_back) = (Some(choices), None))?;
    Ok(has_changed)
}
