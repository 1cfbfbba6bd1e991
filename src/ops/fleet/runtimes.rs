//! Which managed ROCm goes into a mirror or a lock file.

use semver::Version;

use crate::gfx::Gfx;
use crate::publisher::{Asset, Wheel, wheel};
use crate::select::runtime::by_preference;

/// The wheels of each of `versions`, and of the best one for each asset that ships no ROCm, for those of `targets` whose
/// hashes are `known`.
pub fn runtimes(known: &[Wheel], versions: &[Version], assets: &[Asset], targets: &[Gfx]) -> Vec<Vec<Wheel>> {
    let is_whole = |version: &Version, gfx: &Gfx| wheel::versions(known, &[*gfx]).contains(version);
    let mut versions = versions.to_vec();
    for (asset, built) in assets.iter().filter_map(|asset| Some((asset, asset.rocm_version()?))) {
        let served = targets.iter().filter(|gfx| asset.targets.contains(gfx));
        let best = |gfx: &Gfx| by_preference(wheel::versions(known, &[*gfx]), Some(&built)).into_iter().next();
        versions.extend(served.filter_map(best));
    }
    versions.sort();
    versions.dedup();
    let set = |version: &Version| {
        let served: Vec<_> = targets.iter().copied().filter(|gfx| is_whole(version, gfx)).collect();
        (!served.is_empty()).then(|| wheel::set(known, version, &served))
    };
    versions.iter().filter_map(set).collect()
}
