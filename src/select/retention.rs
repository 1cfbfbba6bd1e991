//! Which builds stay in the store.

use std::num::NonZeroUsize;

use super::Situation;

#[derive(Clone, Copy)]
pub enum Keep {
    /// The active build, the one before, the baseline's build, and a better backend's that the active one stands in for.
    Usual,
    Exactly(NonZeroUsize),
}

/// `ids` are all the builds, from the most recently active.
pub fn to_remove(ids: Vec<String>, keep: Keep, situation: &Situation) -> Vec<String> {
    let kept = situation.kept.iter().filter(|kept| situation.baseline_builds.contains(&kept.record.key()));
    let (count, spared) = match keep {
        Keep::Usual => (2, kept.chain(situation.displaced()).map(|kept| &kept.record.build.id).collect()),
        Keep::Exactly(count) => (count.get(), Vec::new()),
    };
    ids.into_iter().skip(count).filter(|id| !spared.contains(&id)).collect()
}
