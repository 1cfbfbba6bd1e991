//! Who offers which builds: GitHub releases, a mirror of them, or conda-forge.

mod api;
mod asset;
pub mod conda;
pub mod edited;
mod github;
mod history;
mod index;
mod listing;
mod memo;
pub mod pinned;
mod row;
pub mod wheel;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::fetch::{Client, FetchError, Location, Network, service_address};
use crate::gfx::Backend;
use crate::manifests::publishers::{PUBLISHERS, Publisher};
use crate::manifests::wheels::WHEELS;
use conda::Conda;
use github::GitHub;
use index::Index;
use memo::Memo;

pub use asset::{ARCH, Asset, Kind, Tag};
pub use listing::glibc_floor;
pub use row::{Row, WheelRow};
pub use wheel::Wheel;

/// The publisher of builds that `gfxup pack` added to a mirror.
pub const PACKED: &str = "packed";
/// The publisher of builds adopted from a file or folder, or compiled from the user's own source.
pub const LOCAL: &str = "local";

/// What is published. Asking again gives the same answer, and costs nothing.
pub trait Offers {
    /// In the ladder's order.
    fn publishers(&self) -> Vec<&str>;
    /// How a publisher on GitHub names and lists its builds.
    fn spec(&self, name: &str) -> Option<Cow<'_, Publisher>> {
        builtin_or_fork(name)
    }
    /// Whether a release may hold only some of its builds, as a mirror's does.
    fn is_partial(&self) -> bool;
    /// The tag of a publisher's `age`th newest release. Age 0 costs one small request.
    fn tag(&self, publisher: &str, age: usize) -> Result<Option<Tag>>;
    /// Empty if there is no such release, or if it is only half published.
    fn assets(&self, publisher: &str, tag: &Tag) -> Listing;
    /// What conda-forge has for `tag`, or its newest. It has no list of releases.
    fn conda(&self, tag: Option<&Tag>, backend: Backend) -> Result<Option<Asset>>;
}

pub struct Catalog {
    pub client: Client,
    origin: Origin,
    /// Those of `config.toml`.
    configured: Vec<Publisher>,
    /// conda-forge is on offer only once this is set.
    conda_cache: OnceCell<PathBuf>,
    resolved: Memo<Option<Tag>, Result<Option<Asset>>>,
}

enum Origin {
    GitHub(Box<GitHub>),
    Mirror { base: Location, index: OnceCell<Result<Index>> },
}

/// The assets of one release, or why there are none to be had.
pub type Listing = Result<Rc<[Asset]>>;

impl Offers for Catalog {
    fn publishers(&self) -> Vec<&str> {
        let packed = self.mirror().map(|_| PACKED);
        let conda = self
            .conda_cache
            .get()
            .filter(|_| self.mirror().is_none() && !self.client.is_offline)
            .map(|_| conda::name());
        let (first, last): (Vec<_>, Vec<_>) = self.configured.iter().partition(|publisher| publisher.preferred);
        let github = first.into_iter().chain(&PUBLISHERS.github).chain(last);
        packed.into_iter().chain(github.map(|publisher| publisher.name.as_str())).chain(conda).collect()
    }

    fn spec(&self, name: &str) -> Option<Cow<'_, Publisher>> {
        self.configured
            .iter()
            .find(|publisher| publisher.name == name)
            .map(Cow::Borrowed)
            .or_else(|| builtin_or_fork(name))
    }

    fn is_partial(&self) -> bool {
        self.mirror().is_some()
    }

    fn tag(&self, publisher: &str, age: usize) -> Result<Option<Tag>> {
        match &self.origin {
            Origin::GitHub(github) => {
                self.spec(publisher).map_or(Ok(None), |spec| Ok(github.tag(&self.client, &spec, age)?))
            }
            Origin::Mirror { base, index } => Ok(self.read(base, index)?.tag(publisher, age)),
        }
    }

    fn assets(&self, publisher: &str, tag: &Tag) -> Listing {
        match &self.origin {
            Origin::GitHub(github) => {
                self.spec(publisher).map_or(Ok([].into()), |spec| github.assets(&self.client, &spec, tag))
            }
            Origin::Mirror { base, index } => Ok(self.read(base, index)?.assets(publisher, tag)),
        }
    }

    fn conda(&self, tag: Option<&Tag>, backend: Backend) -> Result<Option<Asset>> {
        let asset = self.resolved.get(tag.cloned(), || self.conda_client()?.resolve(tag, backend))?;
        Ok(asset.map(|asset| Asset { kind: Kind::Prebuilt(backend), ..asset }))
    }
}

impl Catalog {
    /// With a mirror, nothing else is contacted.
    pub fn new(mirror: Option<Location>, network: Network, configured: Vec<Publisher>) -> Result<Self> {
        let (token, origin) = match mirror {
            Some(base) => (None, Origin::Mirror { base, index: OnceCell::new() }),
            None => GitHub::from_env().map(|github| (github.token(), Origin::GitHub(Box::new(github))))?,
        };
        Ok(Self {
            client: Client::new(network, token),
            configured,
            origin,
            conda_cache: OnceCell::new(),
            resolved: Memo::default(),
        })
    }

    pub fn mirror(&self) -> Option<&Location> {
        match &self.origin {
            Origin::Mirror { base, .. } => Some(base),
            Origin::GitHub(_) => None,
        }
    }

    /// Publishers in a mirror's index that nothing here defines, so that none of their builds is offered.
    /// It never asks for an index that the command had no need of.
    pub fn unknown_publishers(&self) -> BTreeSet<&str> {
        let Origin::Mirror { index, .. } = &self.origin else { return BTreeSet::new() };
        let listed = index.get().into_iter().flatten().flat_map(Index::publishers);
        listed.filter(|name| *name != PACKED && self.spec(name).is_none()).collect()
    }

    pub fn offer_conda(&self, cache: PathBuf) {
        let _ = self.conda_cache.set(cache);
    }

    pub fn conda_client(&self) -> Result<Conda> {
        if self.client.is_offline {
            return Err(FetchError::Offline(conda::name().into()).into());
        }
        self.conda_cache.get().and_then(|cache| Conda::find(cache)).ok_or_else(|| {
            let problem = Problem::NoCondaClient { channel: conda::name().into() };
            Error::needs_user(Cause::MISSING_TOOLCHAIN, problem).hint(Hint::InstallConda)
        })
    }

    pub fn locate(&self, asset: &Asset) -> Result<Location> {
        let name = asset.name.clone();
        let publisher = asset.publisher.clone();
        match &self.origin {
            Origin::GitHub(github) => {
                let Some(spec) = self.spec(&publisher) else {
                    let problem = Problem::NotOnGitHub { asset: name, publisher };
                    return Err(Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::NameMirror));
                };
                Ok(github.locate(&self.client, &spec, asset))
            }
            Origin::Mirror { base, index } => {
                let Some(found) = self.read(base, index)?.find(asset) else {
                    let problem = Problem::NotInMirror { mirror: base.to_string(), asset: name, publisher };
                    return Err(Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::RefreshMirror));
                };
                Ok(base.join(&pinned::path_in_mirror(found.sha256, &found.name)))
            }
        }
    }

    /// The wheels that a mirror holds; `None` without one.
    pub fn mirrored_wheels(&self) -> Option<Result<&[Wheel]>> {
        let Origin::Mirror { base, index } = &self.origin else { return None };
        Some(self.read(base, index).map(|index| &index.wheels[..]))
    }

    pub fn locate_wheel(&self, wheel: &Wheel) -> Result<Location> {
        let (Some(base), Some(held)) = (self.mirror(), self.mirrored_wheels().transpose()?) else {
            return Ok(Location::Web(service_address("GFXUP_ROCM_URL", &WHEELS.address)?).join(&wheel.path()));
        };
        let found = held.iter().find(|other| other.is(wheel)).ok_or_else(|| {
            let problem = Problem::WheelNotInMirror { mirror: base.to_string(), wheel: wheel.name() };
            Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::MirrorRocm(wheel.version.clone()))
        })?;
        Ok(base.join(&pinned::path_in_mirror(found.sha256, &found.name())))
    }

    /// The exact source commit, which some publishers state only at the price of another request.
    pub fn commit(&self, asset: &Asset) -> Option<String> {
        asset.commit.clone().or_else(|| match &self.origin {
            Origin::GitHub(github) => github.commit(&self.client, &*self.spec(&asset.publisher)?, asset),
            Origin::Mirror { .. } => None,
        })
    }

    /// Where to fetch a pull request's head from.
    pub fn repository(&self, url: &str) -> String {
        if let Origin::GitHub(github) = &self.origin { github.proxied(url) } else { url.into() }
    }

    fn read<'a>(&self, base: &Location, index: &'a OnceCell<Result<Index>>) -> Result<&'a Index> {
        let read = || {
            let location = base.join(pinned::INDEX);
            match self.client.document(&location) {
                Err(FetchError::NotFound(_)) => {
                    Err(Error::network(Problem::NotAMirror { place: base.to_string(), index: pinned::INDEX.into() })
                        .hint(Hint::MakeMirror))
                }
                bytes => pinned::parse(&bytes?, &location.to_string()).map(Index::new),
            }
        };
        index.get_or_init(read).as_ref().map_err(Clone::clone)
    }
}

/// Every value of `--from` that is not a path.
pub fn names() -> Vec<&'static str> {
    let github = PUBLISHERS.github.iter().map(|publisher| publisher.name.as_str());
    github.chain([PUBLISHERS.conda.channel.as_str(), PACKED]).collect()
}

fn builtin_or_fork(name: &str) -> Option<Cow<'static, Publisher>> {
    crate::manifests::publishers::by_name(name).map(Cow::Borrowed).or_else(|| Publisher::fork(name).map(Cow::Owned))
}

pub fn is_fork(name: &str) -> bool {
    name.starts_with(crate::manifests::publishers::FORK)
}
