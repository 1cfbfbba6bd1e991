//! Which builds stay in the store.

use std::num::NonZeroUsize;

use super::Situation;

#[derive(Clone, Copy)]
pub enum Keep {
    /// The active build, the one before, and a better backend's that the active one stands in for.
    Usual,
    Exactly(NonZeroUsize),
}

/// `ids` are all the builds, from the most recently active.
pub fn to_remove(ids: Vec<String>, keep: Keep, situation: &Situation) -> Vec<String> {
    let (count, spared) = match keep {
        Keep::Usual => (2, situation.displaced().map(|kept| &kept.record.build.id)),
        Keep::Exactly(count) => (count.get(), None),
    };
    ids.into_iter().skip(count).filter(|id| Some(id) != spared).collect()
}
