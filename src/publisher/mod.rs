//! Who offers which builds: GitHub releases, a mirror of them, or conda-forge.

mod api;
mod asset;
pub mod conda;
mod github;
mod listing;
pub mod pinned;
mod row;

#[cfg(test)]
mod tests;

use std::cell::OnceCell;

pub use asset::{ARCH, Asset, Kind, Tag};
pub use github::GitHub;
pub use row::Row;

use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::fetch::{Client, Failure, Location};
use crate::hint::Hint;
use crate::manifests::publishers::PUBLISHERS;

/// The publisher of builds that `gfxup pack` added to a mirror.
pub const PACKED: &str = "packed";
/// The publisher of builds adopted from a file or folder, or compiled from the user's own source.
pub const LOCAL: &str = "local";

pub struct Catalog {
    pub client: Client,
    origin: Origin,
}

enum Origin {
    GitHub(Box<GitHub>),
    Mirror { base: Location, index: OnceCell<Result<Vec<Asset>>> },
}

/// The assets of one release, or why there are none to be had.
pub type Listing = Result<Vec<Asset>>;

impl Catalog {
    /// With a mirror, nothing else is contacted.
    pub fn new(mirror: Option<Location>, is_offline: bool) -> Result<Self> {
        if let Some(base) = mirror {
            return Ok(Self {
                client: Client::new(is_offline, None),
                origin: Origin::Mirror { base, index: OnceCell::new() },
            });
        }
        let github = GitHub::from_env()?;
        Ok(Self { client: Client::new(is_offline, github.token()), origin: Origin::GitHub(Box::new(github)) })
    }

    pub fn mirror(&self) -> Option<&Location> {
        match &self.origin {
            Origin::Mirror { base, .. } => Some(base),
            Origin::GitHub(_) => None,
        }
    }

    /// Those with archives, in the ladder's order.
    pub fn publishers(&self) -> impl Iterator<Item = &'static str> {
        let packed = self.mirror().map(|_| PACKED);
        packed.into_iter().chain(PUBLISHERS.github.iter().map(|publisher| publisher.name.as_str()))
    }

    /// The tag of a publisher's `age`th newest release. Age 0 costs one small request.
    pub fn tag(&self, publisher: &str, age: usize) -> Result<Option<Tag>> {
        match &self.origin {
            Origin::GitHub(github) => Ok(github.tag(&self.client, publisher, age)?),
            Origin::Mirror { .. } => {
                let mut tags = Vec::new();
                for asset in self.mirrored()?.iter().filter(|asset| asset.publisher == publisher) {
                    if !tags.contains(&asset.tag) {
                        tags.push(asset.tag.clone());
                    }
                }
                Ok(tags.into_iter().nth(age))
            }
        }
    }

    /// Empty if there is no such release, or if it is only half published.
    pub fn assets(&self, publisher: &str, tag: &Tag) -> Listing {
        match &self.origin {
            Origin::GitHub(github) => github.assets(&self.client, publisher, tag),
            Origin::Mirror { .. } => Ok(self
                .mirrored()?
                .iter()
                .filter(|asset| asset.publisher == publisher && asset.tag == *tag)
                .cloned()
                .collect()),
        }
    }

    pub fn locate(&self, asset: &Asset) -> Result<Location> {
        let missing = |place: String| {
            Error::unsupplied(Cause::NO_CANDIDATE, format!("{place} has no `{}` from {}", asset.name, asset.publisher))
        };
        match &self.origin {
            Origin::GitHub(github) => {
                github.locate(asset).ok_or_else(|| missing("GitHub".into()).hint(Hint::NameMirror))
            }
            Origin::Mirror { base, .. } => {
                let mut same_name =
                    self.mirrored()?.iter().filter(|other| other.name == asset.name && other.tag == asset.tag);
                let found = same_name.clone().find(|other| other.sha256 == asset.sha256).or_else(|| same_name.next());
                let found = found.ok_or_else(|| missing(format!("the mirror `{base}`")).hint(Hint::RefreshMirror))?;
                Ok(base.join(&pinned::path_in_mirror(found)))
            }
        }
    }

    /// The exact source commit, which some publishers state only at the price of another request.
    pub fn commit(&self, asset: &Asset) -> Option<String> {
        asset.commit.clone().or_else(|| match &self.origin {
            Origin::GitHub(github) => github.commit(&self.client, asset),
            Origin::Mirror { .. } => None,
        })
    }

    fn mirrored(&self) -> Result<&[Asset]> {
        let Origin::Mirror { base, index } = &self.origin else { return Ok(&[]) };
        let read = || {
            let location = base.join(pinned::INDEX);
            match self.client.document(&location) {
                Err(Failure::NotFound(_)) => {
                    Err(Error::network(format!("`{base}` is not a mirror: it has no `{}`", pinned::INDEX))
                        .hint(Hint::MakeMirror))
                }
                bytes => pinned::parse(&bytes?, &location.to_string()),
            }
        };
        index.get_or_init(read).as_deref().map_err(Clone::clone)
    }
}

/// Every value of `--from` that is not a path.
pub fn names() -> Vec<&'static str> {
    let github = PUBLISHERS.github.iter().map(|publisher| publisher.name.as_str());
    github.chain([PUBLISHERS.conda.channel.as_str(), PACKED]).collect()
}
