//! The same build on many machines: which assets a fleet needs, pinned in a lock file or copied into a mirror.

mod mirror;
mod pack;
mod runtimes;

pub use mirror::Mirror;
pub use pack::pack;
pub use runtimes::runtimes;

use crate::domain::build::{Origin, Record};
use crate::domain::choices::Choices;
use crate::error::{Blame, Cause, Error, Hint, Problem, Result};
use crate::gfx::{Backend, Gfx};
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog, Offers, Wheel, wheel};
use crate::select::runtime::Runtimes;
use crate::select::{Offered, Rung, Wanted, best_fit};

pub struct Picker<'a> {
    pub catalog: &'a Catalog,
    /// Its `gfx` are the fleet's targets, each served on its own.
    pub choices: &'a Choices,
    /// Those whose hashes are known. The fleet's own ROCm is not.
    pub wheels: &'a [Wheel],
    pub progress: &'a dyn Progress,
}

impl Picker<'_> {
    /// The `releases` best ROCm builds for each target, and the newest Vulkan, CPU and source archives.
    pub fn for_mirror(&self, releases: usize) -> Result<Vec<Asset>> {
        let needs = self.needs().into_iter().chain([(Rung::Source(Backend::Rocm), Vec::new())]);
        self.gather(needs, |rung, targets| {
            let found = self.offered(rung, targets, if targets.is_empty() { 1 } else { releases })?;
            if let (None, [gfx]) = (found.first(), targets) {
                self.progress.warn(&format!("no publisher has a ROCm build for {gfx}"));
            }
            Ok(found)
        })
    }

    /// One build for each target, and one each for Vulkan and CPU hosts. The active build's release comes first, as it
    /// is the one that has been proven.
    pub fn for_lock(&self, active: Option<&Record>) -> Result<Vec<Asset>> {
        let is_asked_for = |asset: &&Asset| {
            self.choices.allows_publisher(&asset.publisher)
                && self.choices.tag.as_ref().is_none_or(|tag| *tag == asset.tag)
        };
        let proven = active.filter(|active| active.build.origin == Origin::Prebuilt);
        let proven = proven.and_then(|active| {
            Some(Asset {
                commit: active.build.commit.clone(),
                ..active.build.asset.as_ref().filter(is_asked_for)?.clone()
            })
        });
        if let Some(tag) = self.choices.tag.as_ref().filter(|_| proven.is_none()) {
            let lacks_it = |publisher: &&str| self.catalog.assets(publisher, tag).is_ok_and(|assets| assets.is_empty());
            if super::releases::asked(self.catalog, self.choices).iter().all(lacks_it) {
                let problem = Problem::NoSuchRelease { tag: tag.to_string() };
                return Err(Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::ListReleases));
            }
        }
        let siblings = proven.as_ref().map_or(Ok([].into()), |asset| self.catalog.assets(&asset.publisher, &asset.tag));
        self.gather(self.needs(), |rung, targets| {
            let among = |assets: &[Asset]| {
                best_fit(assets, rung.kind(), targets, &self.runtimes(targets))
                    .map(|fit| fit.asset)
                    .filter(|asset| asset.sha256.is_some())
            };
            let known = among(proven.as_slice()).or_else(|| among(siblings.as_deref().ok()?));
            match (known.map_or_else(|| self.offered(rung, targets, 1), |asset| Ok(vec![asset]))?, targets) {
                (found, [gfx]) if found.is_empty() => {
                    Err(Error::unsupplied(Cause::NO_CANDIDATE, Problem::NothingToLock { target: gfx.to_string() })
                        .hint(Hint::LeaveTargetOut))
                }
                (found, _) => Ok(found),
            }
        })
    }

    fn runtimes(&self, targets: &[Gfx]) -> Runtimes {
        Runtimes { present: Vec::new(), fetchable: wheel::versions(self.wheels, targets) }
    }

    fn needs(&self) -> Vec<(Rung, Vec<Gfx>)> {
        let rocm = self.choices.gfx.iter().map(|gfx| (Rung::Prebuilt(Backend::Rocm), vec![*gfx]));
        let needs = rocm.chain([Backend::Vulkan, Backend::Cpu].map(|backend| (Rung::Prebuilt(backend), Vec::new())));
        needs.filter(|(rung, _)| self.choices.backend.is_none_or(|backend| backend == rung.backend())).collect()
    }

    /// The first `count` candidates that have a hash. A publisher out of reach is an error unless another has one.
    fn offered(&self, rung: Rung, targets: &[Gfx], count: usize) -> Result<Vec<Asset>> {
        let mut found = Vec::new();
        let mut trouble = None;
        let mut offers = Offered::new(
            self.catalog,
            Wanted {
                choices: self.choices,
                rung,
                targets: targets.into(),
                runtimes: self.runtimes(targets),
                glibc: None,
            },
        );
        while let Some(offer) = (found.len() < count).then(|| offers.next()).flatten() {
            match offer {
                Ok(candidate) => found.extend(candidate.asset().cloned().filter(|asset| asset.sha256.is_some())),
                Err(failed) if failed.error.is_candidates_fault() => self.progress.warn(&failed.error.to_string()),
                Err(failed) if failed.error.blame != Blame::Network => return Err(failed.error),
                Err(failed) => _ = trouble.get_or_insert(failed.error),
            }
        }
        trouble.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }

    /// A named target must be served. The others are fallbacks, which are left out if they cannot be looked up.
    fn gather(
        &self,
        needs: impl IntoIterator<Item = (Rung, Vec<Gfx>)>,
        find: impl Fn(Rung, &[Gfx]) -> Result<Vec<Asset>>,
    ) -> Result<Vec<Asset>> {
        let (mut assets, mut troubles) = (Vec::<Asset>::new(), Vec::new());
        for (rung, targets) in needs {
            let found = match find(rung, &targets) {
                Err(error) if targets.is_empty() && error.blame == Blame::Network => {
                    troubles.push((rung.kind(), error));
                    continue;
                }
                found => found?,
            };
            for asset in found {
                if !assets.iter().any(|known| is_same_file(known, &asset)) {
                    assets.push(Asset { commit: self.catalog.commit(&asset), ..asset });
                }
            }
        }
        if assets.is_empty() {
            let none = Error::unsupplied(Cause::NO_CANDIDATE, Problem::NoBuildFits).hint(Hint::CheckRelease);
            return Err(troubles.pop().map_or(none, |(_, error)| error));
        }
        troubles.iter().for_each(|(kind, error)| self.progress.warn(&format!("no {kind} archive was found: {error}")));
        Ok(assets)
    }
}

fn is_same_file(one: &Asset, other: &Asset) -> bool {
    (one.sha256, &one.name, &one.tag, &one.publisher) == (other.sha256, &other.name, &other.tag, &other.publisher)
}
