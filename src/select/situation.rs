//! All that a decision goes by, apart from the offers and the run's own history.

use super::backends;
use super::fit::best_fit;
use super::memory::{Memory, Occasion};
use super::runtime::Runtimes;
use crate::build::{Origin, Record};
use crate::candidate::{Candidate, Lasting, Rejection};
use crate::cause::Cause;
use crate::choices::{Choices, SourceChoice};
use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::host::Host;
use crate::publisher::{Asset, Kind, Wheel, wheel};
use crate::state::SteppedBack;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// The best build that the choices allow.
    Install,
    /// Any working build, by the cheapest way: first of all the active one.
    Repair,
    /// A step up from the active build, which works.
    Upgrade,
}

pub struct Situation {
    pub aim: Aim,
    pub host: Host,
    pub choices: Choices,
    pub active: Option<Record>,
    /// From the most recently active, the active build among them.
    pub kept: Vec<Kept>,
    /// Other profiles' builds, which save a download.
    pub shared: Vec<Record>,
    pub stepped_back: Option<SteppedBack>,
    pub memory: Memory,
    /// The wheels that may be fetched.
    pub wheels: Vec<Wheel>,
    /// The holds that the user overrides.
    pub accepted: Vec<Cause>,
}

pub struct Kept {
    pub record: Record,
    /// Whether its record is of the host as it is now.
    pub is_current: bool,
}

impl Situation {
    /// Whether a kept build is one that the choices could have led to.
    pub fn suits(&self, record: &Record) -> bool {
        let (choices, build) = (&self.choices, &record.build);
        let is_of_source = match &choices.source {
            SourceChoice::Fallback => true,
            SourceChoice::Never => build.origin != Origin::Source,
            _ => {
                build.origin == Origin::Source
                    && build.choices.source == choices.without_secrets().source
                    && build.choices.cmake_args == choices.cmake_args
            }
        };
        let is_of_provider = match choices.adopted() {
            Some(_) => build.choices.from == choices.without_secrets().from,
            _ => choices.allows_publisher(&build.publisher),
        };
        is_of_source
            && is_of_provider
            && backends(&self.host, choices).is_ok_and(|allowed| allowed.contains(&record.plan.backend))
            && choices.tag.as_ref().is_none_or(|tag| *tag == build.tag)
            && choices
                .locked
                .as_ref()
                .is_none_or(|locked| locked.iter().any(|asset| asset.sha256 == Some(build.identity)))
            && choices.require.iter().all(|wanted| record.facts.provides(wanted))
    }

    /// The build of a better backend that the active one stands in for, unless the user chose the lesser.
    pub fn displaced(&self) -> Option<&Kept> {
        let active = self.active.as_ref()?.plan.backend;
        let was_chosen =
            self.stepped_back.as_ref().is_some_and(|left| left.to.map_or(left.backend > active, |to| to == active));
        let is_free = self.choices.backend.is_none() && !was_chosen;
        let better = self.kept.iter().filter(|kept| is_free && kept.record.plan.backend > active);
        better.min_by_key(|kept| std::cmp::Reverse(kept.record.plan.backend))
    }

    /// Whether there may be no need to build or try a candidate, now that its identity is known.
    pub fn knows(&self, candidate: &Candidate) -> bool {
        let commits = self
            .active
            .iter()
            .map(|active| &active.build.commit)
            .chain(self.stepped_back.iter().map(|left| &left.commit));
        self.on_disk().any(|record| Some(record.build.identity) == candidate.identity)
            || commits.flatten().any(|commit| Some(commit) == candidate.commit.as_ref())
            || [Lasting::Host, Lasting::Libraries, Lasting::Hold]
                .iter()
                .any(|lasting| self.recall(candidate, *lasting).is_some())
    }

    pub fn on_disk(&self) -> impl Iterator<Item = &Record> {
        self.kept.iter().map(|kept| &kept.record).chain(&self.shared)
    }

    /// The versions of ROCm that a build for `targets` could run on.
    pub(super) fn runtimes(&self, targets: &[Gfx]) -> Runtimes {
        Runtimes {
            present: self.host.every_rocm().filter_map(|rocm| rocm.version.clone()).collect(),
            fetchable: wheel::versions(&self.wheels, targets),
        }
    }

    /// The prebuilt of one release that the ladder would try.
    pub fn fitting(&self, assets: &[Asset], backend: Backend) -> Option<Candidate> {
        let targets = self.choices.goal(&self.host, backend).targets;
        best_fit(assets, Kind::Prebuilt(backend), &targets, &self.runtimes(&targets))
            .map(|fit| Candidate::published(fit.asset, backend, None))
    }

    /// On this host state or an earlier one.
    pub fn was_passed_over(&self, candidate: &Candidate) -> bool {
        self.memory.rejections.iter().any(|(_, known)| {
            (&known.publisher, Some(&known.tag), &known.asset)
                == (&candidate.publisher, candidate.tag.as_ref(), &candidate.name)
        })
    }

    /// An update never goes below this.
    pub fn least_backend(&self) -> Backend {
        match (self.aim, self.active.as_ref().map(|active| active.plan.backend)) {
            (Aim::Upgrade, Some(active)) => active,
            (Aim::Repair, Some(active)) => active.min(Backend::Vulkan),
            _ => Backend::Cpu,
        }
    }

    /// What a verdict on `candidate` is filed under; `None` if it is not to be remembered.
    pub fn key(&self, candidate: &Candidate, lasting: Lasting) -> Option<Sha256> {
        self.memory.key(
            candidate,
            lasting,
            &Occasion { host: &self.host, choices: &self.choices, active: self.active.as_ref() },
        )
    }

    pub(super) fn recall(&self, candidate: &Candidate, lasting: Lasting) -> Option<&Rejection> {
        let key = self.key(candidate, lasting)?;
        self.memory.rejections.iter().find(|(known, _)| *known == key).map(|(_, rejection)| rejection)
    }
}
