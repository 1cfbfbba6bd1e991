//! The GPUs that a proof was made on, and whether they are still there.

use super::{Access, Gpu, GpuChoice, Topology};
use crate::gfx::Backend;

/// Counts, not names, so that a card which was replaced is not missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lineup {
    pub discrete: usize,
    pub integrated: usize,
    /// Of other vendors.
    pub others: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Whole,
    Partial,
    Gone,
}

impl Topology {
    /// The GPUs that `backend` can use of those chosen. A choice that names none that is here leaves none.
    pub fn lineup(&self, backend: Backend, choices: &[GpuChoice]) -> Lineup {
        let is_usable = |gpu: &&Gpu| gpu.access == Access::Ok && (backend == Backend::Vulkan || self.is_rocm_usable());
        let places =
            self.select(choices).into_iter().filter(|place| choices.is_empty() || self.is_chosen(*place, choices));
        let gpus: Vec<_> = places.map(|place| &self.gpus[place]).filter(is_usable).collect();
        let integrated = gpus.iter().filter(|gpu| gpu.integrated).count();
        let others = if backend == Backend::Vulkan && gpus.is_empty() { self.other_gpus.len() } else { 0 };
        if backend == Backend::Cpu {
            Lineup::default()
        } else {
            Lineup { discrete: gpus.len() - integrated, integrated, others }
        }
    }
}

impl Lineup {
    /// How much of this lineup is there `now`. A discrete card stands in for any GPU, and nothing else for one.
    pub fn presence(self, now: Self) -> Presence {
        let (had, has) = match self {
            Self { discrete: 1.., .. } => {
                (self.discrete + self.integrated, now.discrete + now.integrated.min(self.integrated))
            }
            Self { integrated: 1.., .. } => (self.integrated, now.discrete + now.integrated),
            Self { others, .. } => (others.min(1), now.discrete + now.others),
        };
        match has {
            _ if has >= had => Presence::Whole,
            0 => Presence::Gone,
            _ => Presence::Partial,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lesser_gpu_does_not_stand_in_for_one_that_is_gone() {
        let lineup = |[discrete, integrated, others]: [usize; 3]| Lineup { discrete, integrated, others };
        for (before, now, presence) in [
            ([2, 0, 0], [2, 0, 0], Presence::Whole),
            ([2, 0, 0], [1, 0, 0], Presence::Partial),
            ([1, 0, 0], [0, 1, 0], Presence::Gone),
            ([1, 0, 0], [0, 0, 1], Presence::Gone),
            ([1, 1, 0], [0, 1, 0], Presence::Partial),
            ([0, 1, 0], [1, 0, 0], Presence::Whole),
            ([0, 0, 1], [0, 0, 0], Presence::Gone),
            ([0, 0, 0], [0, 0, 0], Presence::Whole),
        ] {
            assert_eq!(lineup(before).presence(lineup(now)), presence, "{before:?} {now:?}");
        }
    }
}
