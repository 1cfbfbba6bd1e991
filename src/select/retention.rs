//! Which builds stay in the store.

use std::num::NonZeroUsize;

use super::Situation;

/// The builds that a workload needs, or that a service may have to go back to, stay in any case.
#[derive(Clone, Copy)]
pub enum Keep {
    /// The active build, the one before with its references, and a better backend's that the active one stands in for.
    Usual,
    Newest(NonZeroUsize),
}

/// `ids` are all the builds, from the most recently active.
pub fn to_remove(ids: Vec<String>, keep: Keep, situation: &Situation) -> Vec<String> {
    let mut spared = situation.needed_builds.clone();
    let count = match keep {
        Keep::Newest(count) => count.get(),
        Keep::Usual => {
            spared.extend(&situation.earlier_references);
            spared.extend(situation.displaced().map(|kept| kept.record.key()));
            2
        }
    };
    let is_spared = |id: &String| {
        situation.kept.iter().any(|kept| kept.record.build.id == *id && spared.contains(&kept.record.key()))
    };
    ids.into_iter().skip(count).filter(|id| !is_spared(id)).collect()
}
