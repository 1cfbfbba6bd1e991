//! The same build on many machines: which assets a fleet needs, pinned in a lock file or copied into a mirror.

mod mirror;
mod pack;

pub use mirror::Mirror;
pub use pack::pack;

use super::offers::Offers;
use crate::cause::Cause;
use crate::error::{Error, Exit, Result};
use crate::gfx::{Backend, Gfx};
use crate::host::Host;
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog, Kind};
use crate::resolve::{Choices, Rung, best_fit};
use crate::store::{Origin, Record};

pub struct Picker<'a> {
    pub catalog: &'a Catalog,
    pub host: &'a Host,
    /// Its `gfx` are the fleet's targets, each served on its own.
    pub choices: &'a Choices,
    pub progress: &'a dyn Progress,
}

impl Picker<'_> {
    /// The `releases` best ROCm builds for each target, and the newest Vulkan, CPU and source archives.
    pub fn for_mirror(&self, releases: usize) -> Result<Vec<Asset>> {
        let mut assets = Vec::new();
        for (rung, targets) in self.needs().into_iter().chain([(Rung::Source(Backend::Rocm), Vec::new())]) {
            let found = self.offered(rung, &targets, if targets.is_empty() { 1 } else { releases })?;
            if let (None, [gfx]) = (found.first(), &targets[..]) {
                self.progress.warn(&format!("no publisher has a ROCm build for {gfx}"));
            }
            assets.extend(found);
        }
        self.complete(assets)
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
        let siblings =
            proven.as_ref().map_or(Ok(Vec::new()), |asset| self.catalog.assets(&asset.publisher, &asset.tag));
        let mut assets = Vec::new();
        for (rung, targets) in self.needs() {
            let among = |assets: &[Asset]| {
                best_fit(assets, rung.kind(), &targets).map(|fit| fit.asset).filter(|asset| asset.sha256.is_some())
            };
            let known = among(proven.as_slice()).or_else(|| among(siblings.as_deref().ok()?));
            let found = known.map_or_else(
                || self.offered(rung, &targets, 1).map(|mut offers| offers.pop()),
                |asset| Ok(Some(asset)),
            );
            match (found, &targets[..]) {
                (Ok(None), [gfx]) => {
                    return Err(Error::failed(Cause::NO_CANDIDATE, format!("there is no ROCm build for {gfx} to lock"))
                        .hint("leave it out of `--gfx` and pass `--backend vulkan` on those hosts, or lock a mirror that `gfxup pack` added it to"));
                }
                (Err(error), []) if proven.is_some() || !assets.is_empty() => {
                    self.progress.warn(&format!("no {} build is locked: {error}", rung.backend()))
                }
                (found, _) => assets.extend(found?),
            }
        }
        self.complete(assets)
    }

    fn needs(&self) -> Vec<(Rung, Vec<Gfx>)> {
        let rocm = self.choices.gfx.iter().map(|gfx| (Rung::Prebuilt(Backend::Rocm), vec![*gfx]));
        let needs = rocm.chain([Backend::Vulkan, Backend::Cpu].map(|backend| (Rung::Prebuilt(backend), Vec::new())));
        needs.filter(|(rung, _)| self.choices.backend.is_none_or(|backend| backend == rung.backend())).collect()
    }

    /// The first `count` candidates that have a hash. A publisher out of reach is an error unless another has one.
    fn offered(&self, rung: Rung, targets: &[Gfx], count: usize) -> Result<Vec<Asset>> {
        let choices = Choices { gfx: targets.into(), ..self.choices.clone() };
        let (mut found, mut trouble) = (Vec::new(), None);
        let mut offers = Offers::new(self.catalog, self.host, &choices, rung, &[], None).for_other_hosts();
        while let Some(offer) = (found.len() < count).then(|| offers.next()).flatten() {
            match offer {
                Ok(candidate) => found.extend(Some(candidate.asset).filter(|asset| asset.sha256.is_some())),
                Err(failed) if failed.error.exit == Exit::NotWorking => self.progress.warn(&failed.error.message),
                Err(failed) if failed.error.cause != Cause::NETWORK => return Err(failed.error),
                Err(failed) => _ = trouble.get_or_insert((failed.publisher, failed.error)),
            }
        }
        match trouble {
            // A last resort that cannot be asked must not hold up the builds that the first publisher does have.
            Some((publisher, error))
                if found.is_empty()
                    && (rung.kind() == Kind::Prebuilt(Backend::Rocm) || self.is_first_choice(publisher)) =>
            {
                Err(error)
            }
            _ => Ok(found),
        }
    }

    fn is_first_choice(&self, publisher: &str) -> bool {
        self.catalog.publishers().find(|name| self.choices.allows_publisher(name)) == Some(publisher)
    }

    fn complete(&self, assets: Vec<Asset>) -> Result<Vec<Asset>> {
        let mut distinct: Vec<Asset> = Vec::new();
        for asset in assets {
            if !distinct.iter().any(|known| is_same_file(known, &asset)) {
                distinct.push(Asset { commit: self.catalog.commit(&asset), ..asset });
            }
        }
        if distinct.is_empty() {
            return Err(Error::failed(Cause::NO_CANDIDATE, "no publisher has a build that fits")
                .hint("check `--tag`, `--from` and `--gfx`"));
        }
        Ok(distinct)
    }
}

fn is_same_file(one: &Asset, other: &Asset) -> bool {
    (one.sha256, &one.name, &one.tag, &one.publisher) == (other.sha256, &other.name, &other.tag, &other.publisher)
}
