//! The candidates of one rung, in order. Each is looked up only when the one before has failed.

use std::collections::VecDeque;

use super::fit::{Fit, best_fit};
use super::rungs::Rung;
use super::runtime::{Provision, Runtimes};
use crate::digest::Sha256;
use crate::domain::candidate::{Candidate, Offer, Rank};
use crate::domain::choices::Choices;
use crate::error::{Cause, Error, Problem, Result};
use crate::gfx::{Backend, Gfx};
use crate::manifests::{publishers, reports};
use crate::publisher::{Asset, Kind, Offers, Tag, conda, glibc_floor, is_fork};
use crate::text::numbers;

/// How many releases that are half published, or lack the build, are stepped over.
const MOST_GAPS: usize = 3;

/// Each release that is looked at costs a request.
const MOST_EXTRA: usize = 20;

/// What conda-forge's builds need. No prebuilt runs on less.
const OLDEST_GLIBC: &str = "2.17";

/// A release that candidates must be newer than.
#[derive(Clone)]
pub struct Floor {
    pub backend: Backend,
    pub publisher: String,
    pub tag: Tag,
    /// Of its archive, which tells when a tag has been published anew.
    pub identity: Option<Sha256>,
}

impl Floor {
    /// Whether `tag` is older than this release, or is this one.
    fn bars(&self, publisher: &str, tag: &Tag) -> bool {
        let is_comparable = self.publisher == publisher
            || (publishers::counts_upstream(publisher) && publishers::counts_upstream(&self.publisher));
        let is_older = is_comparable && tag.number().is_some() && tag.number() < self.tag.number();
        is_older || (self.publisher == publisher && self.tag == *tag)
    }

    fn upstream_number(&self) -> Option<u64> {
        self.tag.number().filter(|_| publishers::counts_upstream(&self.publisher))
    }
}

/// Why a publisher offers nothing.
#[derive(Clone, Debug)]
pub struct ListingError {
    pub publisher: String,
    /// How many of the publisher's releases had been looked at when the error came.
    pub age: usize,
    pub error: Error,
}

impl ListingError {
    /// Returns whether both are the same trouble at the same place in a listing, as each backend meets it anew.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.publisher == other.publisher && self.age == other.age && self.error.cause == other.error.cause
    }
}

pub struct Wanted<'a> {
    pub choices: &'a Choices,
    pub rung: Rung,
    pub targets: Vec<Gfx>,
    pub runtimes: Runtimes,
    /// This host's glibc, or `Some(None)` if it has none. Builds for other hosts have no floor to meet.
    pub glibc: Option<Option<&'a str>>,
}

impl Wanted<'_> {
    fn fit(&self, assets: &[Asset]) -> Option<Fit> {
        best_fit(assets, self.rung.kind(), &self.targets, &self.runtimes)
    }

    /// A floor only saves a download, so a publisher that was named is tried all the same.
    fn require_glibc(&self, name: &str, floor: &str) -> Result<()> {
        let is_too_old = |here: &Option<&str>| here.is_none_or(|here| numbers(here) < numbers(floor));
        let applies = self.rung.kind() != Kind::Source && self.choices.publisher().is_none();
        self.glibc.filter(|here| applies && is_too_old(here)).map_or(Ok(()), |here| {
            let problem = Problem::NeedsNewerGlibc {
                publisher: name.into(),
                kind: self.rung.kind().to_string(),
                floor: floor.into(),
                here: here.unwrap_or("none").into(),
            };
            Err(Error::failed(Cause::GLIBC_TOO_OLD, problem))
        })
    }
}

pub struct Offered<'a> {
    offers: &'a dyn Offers,
    wanted: Wanted<'a>,
    floors: Vec<Floor>,
    publishers: VecDeque<&'a str>,
    /// Within the first publisher: the next release to look at, and how many had a build.
    age: usize,
    found: usize,
    /// How many more than usual it may offer.
    extra: usize,
    /// Those that need an override, or that others report to be wrong, which come after every publisher's other builds.
    deferred: VecDeque<Fit>,
}

impl<'a> Offered<'a> {
    pub fn new(offers: &'a dyn Offers, wanted: Wanted<'a>) -> Self {
        let rung = wanted.rung;
        let choices = wanted.choices;
        let offers_kind = |name: &str| match (offers.spec(name), rung.kind()) {
            (None, kind) if name == conda::name() => matches!(kind, Kind::Prebuilt(Backend::Vulkan | Backend::Cpu)),
            (None, _) => true,
            (Some(publisher), Kind::Source) => publisher.source.is_some(),
            (Some(publisher), Kind::Prebuilt(backend)) => publisher.assets.iter().any(|rule| rule.backend == backend),
        };
        let is_asked = |name: &&str| choices.locked.is_none() && choices.allows_publisher(name) && offers_kind(name);
        // A fork is someone else's code, and is asked only when it is named.
        let listed =
            choices.publisher().filter(|name| is_fork(name)).map_or_else(|| offers.publishers(), |fork| vec![fork]);
        let locked = choices.locked.as_ref().and_then(|locked| wanted.fit(locked));
        Self {
            publishers: listed.into_iter().filter(is_asked).collect(),
            deferred: locked.map(|fit| Fit { rank: Rank::Locked, ..fit }).into_iter().collect(),
            offers,
            wanted,
            floors: Vec::new(),
            age: 0,
            found: 0,
            extra: 0,
        }
    }

    /// Only what is newer than each of `floors`.
    #[must_use]
    pub(super) fn above(mut self, floors: &[Floor]) -> Self {
        self.floors = floors.iter().filter(|floor| floor.backend == self.wanted.rung.backend()).cloned().collect();
        // A publisher that ranks below the one in use is no step up.
        if let Some(last) =
            self.publishers.iter().rposition(|name| self.floors.iter().any(|floor| floor.publisher == *name))
        {
            self.publishers.truncate(last + 1);
        }
        self
    }

    /// Lets the publisher of the last candidate offer one release more.
    pub(super) fn allow_one_more(&mut self) {
        self.extra = (self.extra + 1).min(MOST_EXTRA);
    }

    /// The first publisher's next candidate; `None` when it has no more.
    fn next_of(&mut self, name: &str) -> Result<Option<Fit>> {
        let spec = self.offers.spec(name);
        let spec = spec.as_deref();
        self.wanted.require_glibc(name, OLDEST_GLIBC)?;
        if name == conda::name() {
            self.age += 1;
            return if self.age == 1 { self.ask_conda() } else { Ok(None) };
        }
        let wanted = if self.wanted.rung.kind() == Kind::Source {
            1
        } else {
            spec.map_or(1, |spec| spec.releases.map_or(2, usize::from))
        };
        let is_partial = self.offers.is_partial();
        while self.found < wanted + self.extra && (is_partial || self.age - self.found < MOST_GAPS) {
            let age = self.age;
            self.age += 1;
            let tag = match &self.wanted.choices.tag {
                Some(pinned) => (age == 0).then(|| pinned.clone()),
                None => self.offers.tag(name, age)?,
            };
            let Some(tag) = tag else { break };
            if !self.is_above_floors(name, &tag) {
                // Nothing after it is newer.
                self.found = wanted + MOST_EXTRA;
                return self.published_anew(name, &tag);
            }
            let assets = self.offers.assets(name, &tag)?;
            let Some(mut fit) = self.wanted.fit(&assets) else {
                // A whole release that has this kind of build, but not for this GPU, speaks for the older ones.
                self.found +=
                    usize::from(!is_partial && assets.iter().any(|asset| asset.kind == self.wanted.rung.kind()));
                continue;
            };
            self.wanted.require_glibc(name, spec.map_or(OLDEST_GLIBC, |spec| glibc_floor(spec, &fit.asset)))?;
            if spec.is_some_and(|spec| spec.drops_versions) && self.wanted.choices.tag.is_none() {
                fit = self.earlier_exact_fit(name, age, &fit).unwrap_or(fit);
            }
            self.found += 1;
            let rank = if self.wanted.choices.tag.is_some() {
                Rank::Named
            } else if self.found == 1 && fit.asset.tag == tag {
                Rank::Newest
            } else {
                Rank::Earlier
            };
            let candidate = Fit { rank, ..fit };
            if self.is_reported(candidate.asset.upstream_number()) {
                // It also ranks below the build that is in use, unless that is under the same cloud.
                if self.floors.first().is_none_or(|own| self.is_reported(own.upstream_number())) {
                    self.deferred.push_back(candidate);
                }
                continue;
            }
            match candidate.substitute {
                None => return Ok(Some(candidate)),
                Some(_) if self.floors.is_empty() || self.floors.iter().any(|floor| floor.publisher == name) => {
                    self.deferred.push_back(candidate)
                }
                Some(_) => {}
            }
        }
        Ok(None)
    }

    /// The build for the very ROCm that is here or can be fetched, where the release at `age` has left it out.
    fn earlier_exact_fit(&self, name: &str, age: usize, newest: &Fit) -> Option<Fit> {
        let provision = |fit: &Fit| Some(self.wanted.runtimes.provision(&fit.asset.rocm_version()?));
        let to_beat = provision(newest).filter(|own| !own.is_exact() && *own != Provision::Lacking)?;
        let tags = (age + 1..=age + MOST_GAPS).map_while(|age| self.offers.tag(name, age).ok()?);
        let mut fits = tags
            .take_while(|tag| self.is_above_floors(name, tag))
            .filter_map(|tag| self.wanted.fit(&self.offers.assets(name, &tag).ok()?));
        fits.find(|fit| provision(fit).is_some_and(|own| own.is_exact() && own < to_beat))
    }

    fn is_reported(&self, number: Option<u64>) -> bool {
        let Wanted { choices, rung, targets, .. } = &self.wanted;
        choices.tag.is_none() && reports::against(number, rung.backend(), targets).is_some()
    }

    fn ask_conda(&self) -> Result<Option<Fit>> {
        let asset = match self.offers.conda(self.wanted.choices.tag.as_ref(), self.wanted.rung.backend()) {
            // Nobody needs a conda client unless they ask for conda-forge.
            Err(error) if error.cause == Cause::MISSING_TOOLCHAIN && self.wanted.choices.from.is_none() => None,
            asset => asset?,
        };
        Ok(asset.filter(|asset| self.is_above_floors(conda::name(), &asset.tag)).map(|asset| Fit {
            asset,
            substitute: None,
            rank: Rank::Conda,
        }))
    }

    fn is_above_floors(&self, publisher: &str, tag: &Tag) -> bool {
        !self.floors.iter().any(|floor| floor.bars(publisher, tag))
    }

    /// A fork may keep one tag and replace its files. The built-in publishers never do, and asking costs them a request.
    fn published_anew(&self, name: &str, tag: &Tag) -> Result<Option<Fit>> {
        if publishers::by_name(name).is_some() || self.offers.is_partial() || self.wanted.choices.tag.is_some() {
            return Ok(None);
        }
        let is_new = |fit: &Fit| {
            let mut barring = self.floors.iter().filter(|floor| floor.bars(name, tag));
            barring.all(|floor| floor.tag == *tag && floor.identity.is_some_and(|old| fit.asset.sha256 != Some(old)))
        };
        Ok(self.wanted.fit(&self.offers.assets(name, tag)?).filter(is_new).map(|fit| Fit { rank: Rank::Newest, ..fit }))
    }
}

impl Iterator for Offered<'_> {
    type Item = Result<Candidate, ListingError>;

    fn next(&mut self) -> Option<Self::Item> {
        let backend = self.wanted.rung.backend();
        let candidate = |fit: Fit| {
            Candidate::published(fit.asset, backend, Some(Offer { rank: fit.rank, substitute: fit.substitute }))
        };
        while let Some(&publisher) = self.publishers.front() {
            let next = self.next_of(publisher);
            let age = self.age;
            // One release that cannot be trusted says nothing about the one before.
            let has_more = next.as_ref().map_or_else(|error| error.cause == Cause::NO_CHECKSUM, Option::is_some);
            if !has_more {
                self.publishers.pop_front();
                (self.age, self.found, self.extra) = (0, 0, 0);
            }
            if let Some(offer) =
                next.map_err(|error| ListingError { publisher: publisher.into(), age, error }).transpose()
            {
                return Some(offer.map(candidate));
            }
        }
        self.deferred.pop_front().map(candidate).map(Ok)
    }
}
