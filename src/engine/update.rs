//! Runs an update, which first makes sure that a build works and then looks for a better one.

use super::effects::Effects;
use super::search::Search;
use crate::domain::event::{Event, Repair};
use crate::error::{Cause, Error, Result};
use crate::select::Aim;

/// How far an update looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Working,
    Newest,
}

/// Returns whether a build works afterwards. `is_serving` says whether the owner's server may be what fills the GPU.
pub fn update<E: Effects>(search: &mut Search<E>, reach: Reach, is_serving: impl Fn(&E) -> bool) -> Result<bool> {
    match repair(search) {
        // The server that leaves no room for the probe is itself the sign that the build works.
        Err(Error { cause, .. }) if cause == Cause::OUT_OF_VRAM && is_serving(&search.effects) => {
            search.tell(Event::NoRoomToProve)
        }
        Ok(true) => {}
        ended => return ended,
    }
    // A kept build of a better backend comes first, and may itself have a successor.
    while reach == Reach::Newest
        && let Some(better) = search.find(Aim::Upgrade)?
    {
        let was_offered = better.passed.candidate.offer.is_some() || better.passed.candidate.record().is_none();
        search.take(better)?;
        if was_offered {
            break;
        }
    }
    Ok(true)
}

/// Makes a working build active, and tells what that took. Returns `false` if no build works.
fn repair<E: Effects>(search: &mut Search<E>) -> Result<bool> {
    let situation = search.effects.situation(Aim::Repair)?;
    let Some(working) = search.find(Aim::Repair)? else { return Ok(false) };
    let is_same_build = situation.is_active(&working.passed.candidate);
    if is_same_build
        && let Some(before) = &situation.active
        && before.plan.label() != working.passed.ordering
    {
        let reordered = Repair::Reordered { from: before.plan.label(), to: working.passed.ordering.clone() };
        search.tell(Event::Repair(reordered));
    }
    let record = search.take(working)?;
    if !is_same_build {
        search.tell(Event::Repair(Repair::Replaced { build: record.build.id }));
    }
    Ok(true)
}
