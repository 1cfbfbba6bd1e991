//! An update: first a build that works, then a better one.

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

/// `Ok(false)` if no build works. `is_serving` says whether the user's own server may be what fills the GPU.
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

/// Leaves a working build active, and says what that took.
fn repair<E: Effects>(search: &mut Search<E>) -> Result<bool> {
    let situation = search.effects.situation(Aim::Repair)?;
    let Some(working) = search.find(Aim::Repair)? else { return Ok(false) };
    let same = situation.active.as_ref().filter(|_| situation.is_active(&working.passed.candidate));
    if let Some(before) = same.filter(|before| before.plan.label() != working.passed.ordering) {
        search
            .tell(Event::Repair(Repair::Reordered { from: before.plan.label(), to: working.passed.ordering.clone() }));
    }
    let record = search.take(working)?;
    if same.is_none() {
        search.tell(Event::Repair(Repair::Replaced { build: record.build.id }));
    }
    Ok(true)
}
