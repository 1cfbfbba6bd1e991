//! The candidates of one rung, in order. Each is looked up only when the one before has failed.

use std::collections::VecDeque;
use std::path::PathBuf;

use crate::cause::Cause;
use crate::choices::Choices;
use crate::error::{Error, Result};
use crate::gfx::{Backend, Gfx};
use crate::host::Host;
use crate::manifests::publishers;
use crate::publisher::conda::{self, Conda};
use crate::publisher::{Catalog, Kind, Tag};
use crate::select::{Candidate, Rung, best_fit};
use crate::text::numbers;

/// How many releases that are half published, or lack the build, are stepped over.
const MOST_GAPS: usize = 3;

/// A release that candidates must be newer than.
#[derive(Clone)]
pub struct Mark {
    pub backend: Backend,
    pub publisher: String,
    pub tag: Tag,
}

/// Why a publisher offers nothing.
pub struct Trouble {
    pub publisher: &'static str,
    pub error: Error,
}

pub struct Offers<'a> {
    catalog: &'a Catalog,
    choices: Choices,
    rung: Rung,
    targets: Vec<Gfx>,
    glibc: Option<String>,
    is_for_this_host: bool,
    marks: Vec<Mark>,
    /// `None` where conda-forge is not to be asked.
    conda_cache: Option<PathBuf>,
    publishers: VecDeque<&'static str>,
    /// Within the first publisher: the next release to look at, and how many had a build.
    age: usize,
    found: usize,
    /// Those that need an override, which come after every publisher's native builds.
    deferred: VecDeque<Candidate>,
}

impl<'a> Offers<'a> {
    pub fn new(
        catalog: &'a Catalog,
        host: &Host,
        choices: &Choices,
        rung: Rung,
        marks: &[Mark],
        conda_cache: Option<PathBuf>,
    ) -> Self {
        let marks: Vec<_> = marks.iter().filter(|mark| mark.backend == rung.backend()).cloned().collect();
        let asks_conda = catalog.mirror().is_none()
            && !catalog.client.is_offline
            && matches!(rung, Rung::Prebuilt(Backend::Vulkan | Backend::Cpu));
        let conda_cache = conda_cache.filter(|_| asks_conda);
        let offers_kind = |name: &&str| {
            publishers::by_name(name).is_none_or(|publisher| match rung.kind() {
                Kind::Source => publisher.source.is_some(),
                Kind::Prebuilt(backend) => publisher.assets.iter().any(|rule| rule.backend == backend),
            })
        };
        let mut names: VecDeque<_> =
            catalog.publishers().filter(offers_kind).chain(conda_cache.as_ref().map(|_| conda::name())).collect();
        names.retain(|name| choices.allows_publisher(name));
        // A publisher that ranks below the one in use is no step up.
        if let Some(last) = names.iter().rposition(|name| marks.iter().any(|mark| mark.publisher == *name)) {
            names.truncate(last + 1);
        }
        let targets = choices.goal(host, rung.backend()).targets;
        let mut deferred = VecDeque::new();
        if let Some(locked) = &choices.locked {
            names.clear();
            deferred.extend(
                best_fit(locked, rung.kind(), &targets)
                    .map(|fit| Candidate { reason: format!("locked; {}", fit.reason), ..fit }),
            );
        }
        Self {
            catalog,
            choices: choices.clone(),
            rung,
            targets,
            glibc: host.os.glibc.clone(),
            is_for_this_host: true,
            marks,
            conda_cache,
            publishers: names,
            age: 0,
            found: 0,
            deferred,
        }
    }

    #[must_use]
    pub fn for_other_hosts(self) -> Self {
        Self { is_for_this_host: false, ..self }
    }

    /// The first publisher's next candidate; `None` when it has no more.
    fn next_of(&mut self, name: &'static str) -> Result<Option<Candidate>> {
        let spec = publishers::by_name(name);
        let floor = spec.map_or("2.17", |spec| &spec.glibc);
        if self.is_for_this_host
            && self.rung.kind() != Kind::Source
            && self.glibc.as_ref().is_none_or(|here| numbers(here) < numbers(floor))
        {
            let here = self.glibc.as_deref().unwrap_or("none");
            return Err(Error::failed(
                Cause::GLIBC_TOO_OLD,
                format!("{name}'s builds need glibc {floor}, this host has {here}"),
            ));
        }
        if name == conda::name() {
            self.age += 1;
            return if self.age == 1 { self.ask_conda() } else { Ok(None) };
        }
        let wanted = if self.rung.kind() == Kind::Source { 1 } else { spec.map_or(1, |spec| spec.releases) };
        // A mirror holds each release only for the targets that were asked for at the time.
        let is_partial = self.catalog.mirror().is_some();
        while self.found < wanted && (is_partial || self.age - self.found < MOST_GAPS) {
            let age = self.age;
            self.age += 1;
            let tag = match &self.choices.tag {
                Some(pinned) => (age == 0).then(|| pinned.clone()),
                None => self.catalog.tag(name, age)?,
            };
            let Some(tag) = tag.filter(|tag| self.is_past_marks(name, tag)) else { break };
            let assets = self.catalog.assets(name, &tag)?;
            let Some(fit) = best_fit(&assets, self.rung.kind(), &self.targets) else {
                // A whole release that has this kind of build, but not for this GPU, speaks for the older ones.
                self.found += usize::from(!is_partial && assets.iter().any(|asset| asset.kind == self.rung.kind()));
                continue;
            };
            self.found += 1;
            let place = if self.choices.tag.is_some() {
                "the named"
            } else if self.found == 1 {
                "the newest"
            } else {
                "an earlier"
            };
            let candidate = Candidate { reason: format!("{place} release of {name}; {}", fit.reason), ..fit };
            match candidate.substitute {
                None => return Ok(Some(candidate)),
                Some(_) if self.marks.is_empty() || self.marks.iter().any(|mark| mark.publisher == name) => {
                    self.deferred.push_back(candidate)
                }
                Some(_) => {}
            }
        }
        Ok(None)
    }

    fn ask_conda(&self) -> Result<Option<Candidate>> {
        let Some(client) = self.conda_cache.as_deref().and_then(Conda::find) else {
            let missing = Error::needs_user(
                Cause::MISSING_TOOLCHAIN,
                format!("{} is reached through a conda client, and none is on `PATH`", conda::name()),
            );
            return if self.choices.from.is_some() {
                Err(missing.hint("install micromamba, mamba or conda"))
            } else {
                Ok(None)
            };
        };
        let asset = client.resolve(self.choices.tag.as_ref(), self.rung.backend())?;
        let candidate = |asset| Candidate {
            asset,
            substitute: None,
            reason: "the last resort, through the conda client on PATH".into(),
        };
        Ok(asset.filter(|asset| self.is_past_marks(conda::name(), &asset.tag)).map(candidate))
    }

    fn is_past_marks(&self, publisher: &str, tag: &Tag) -> bool {
        let counts_upstream = |name: &str| publishers::by_name(name).is_none_or(|spec| spec.upstream_numbers);
        self.marks.iter().all(|mark| {
            let is_comparable =
                mark.publisher == publisher || (counts_upstream(publisher) && counts_upstream(&mark.publisher));
            let is_older = is_comparable && tag.number().is_some() && tag.number() < mark.tag.number();
            !is_older && (mark.publisher != publisher || mark.tag != *tag)
        })
    }
}

impl Iterator for Offers<'_> {
    type Item = Result<Candidate, Trouble>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(&publisher) = self.publishers.front() {
            let next = self.next_of(publisher);
            // One release that cannot be trusted does not condemn the one before.
            let has_more = next.as_ref().map_or_else(|error| error.cause == Cause::NO_CHECKSUM, Option::is_some);
            if !has_more {
                self.publishers.pop_front();
                (self.age, self.found) = (0, 0);
            }
            if let Some(offer) = next.map_err(|error| Trouble { publisher, error }).transpose() {
                return Some(offer);
            }
        }
        self.deferred.pop_front().map(Ok)
    }
}
