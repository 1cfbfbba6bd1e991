//! Which asset of a release suits the GPUs.

use super::runtime::Runtimes;
use crate::domain::candidate::Rank;
use crate::gfx::{Backend, Gfx};
use crate::manifests::targets;
use crate::publisher::{ARCH, Asset, Kind};

#[derive(Clone, Debug)]
pub struct Fit {
    pub asset: Asset,
    /// The target whose code the GPUs would have to run in place of their own.
    pub substitute: Option<Gfx>,
    pub rank: Rank,
}

/// The asset of one release that best fits `targets`. A family covers its members and nothing else.
pub fn best_fit(assets: &[Asset], kind: Kind, targets: &[Gfx], runtimes: &Runtimes) -> Option<Fit> {
    let mut fitting: Vec<_> =
        assets.iter().filter(|asset| asset.kind == kind && (asset.arch == ARCH || kind == Kind::Source)).collect();
    // Among equals, the one built for fewest targets is the smallest.
    fitting.sort_by_key(|asset| {
        (asset.sha256.is_none(), asset.rocm_version().map(|built| runtimes.rank(&built)), asset.targets.len())
    });
    let fit = |asset: &Asset, substitute| Fit { asset: asset.clone(), substitute, rank: Rank::Newest };
    if kind != Kind::Prebuilt(Backend::Rocm) {
        return fitting.first().map(|asset| fit(asset, None));
    }
    let covering = |wanted: &[Gfx]| fitting.iter().find(|asset| wanted.iter().all(|gfx| asset.targets.contains(gfx)));
    let substituted = |substitute| covering(&[substitute]).map(|asset| fit(asset, Some(substitute)));
    covering(targets)
        .map(|asset| fit(asset, None))
        .or_else(|| targets::substitutes(targets).into_iter().find_map(substituted))
}
