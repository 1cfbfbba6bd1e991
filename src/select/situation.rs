//! All that a decision goes by, apart from the offers and the run's own history.

use super::backends;
use super::fit::best_fit;
use super::past::{Occasion, PastVerdicts};
use super::rungs::rank;
use super::runtime::Runtimes;
use crate::digest::Sha256;
use crate::domain::build::{BuildKey, Origin, Record};
use crate::domain::candidate::{Candidate, Expiry, Rejection};
use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::proof::Proof;
use crate::domain::state::SteppedBack;
use crate::domain::verdict::PastVerdict;
use crate::error::Cause;
use crate::gfx::{Backend, Gfx};
use crate::host::Host;
use crate::publisher::{Asset, Kind, Wheel, wheel};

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
    pub past: PastVerdicts,
    /// The workloads' references, and the builds that models were left on.
    pub needed_builds: Vec<BuildKey>,
    /// The references that a rollback would bring back.
    pub earlier_references: Vec<BuildKey>,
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
        let choices = &self.choices;
        let build = &record.build;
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

    pub fn is_active(&self, candidate: &Candidate) -> bool {
        self.active.as_ref().zip(candidate.record()).is_some_and(|(active, record)| active.build.id == record.build.id)
    }

    /// Whether this is an update's first look at the active build.
    pub fn is_repairing(&self, candidate: &Candidate) -> bool {
        self.aim == Aim::Repair && self.is_active(candidate)
    }

    /// The active build, if it can vouch for the machine.
    pub fn working(&self) -> Option<&Record> {
        self.active
            .as_ref()
            .filter(|active| self.aim != Aim::Repair && active.failure.is_none() && active.proof == Proof::Inference)
    }

    /// The build of a better backend that the active one stands in for, unless the user chose the lesser.
    pub fn displaced(&self) -> Option<&Kept> {
        let active = self.active.as_ref()?.plan.backend;
        let was_chosen = self
            .stepped_back
            .as_ref()
            .is_some_and(|left| left.to.map_or(self.is_better(left.backend, active), |to| to == active));
        let is_free = self.choices.backend.is_none() && !was_chosen;
        let better = self.kept.iter().filter(|kept| is_free && self.is_better(kept.record.plan.backend, active));
        better.min_by_key(|kept| std::cmp::Reverse(self.rank(kept.record.plan.backend)))
    }

    /// How good a backend is on this host. A higher rank is better.
    pub fn rank(&self, backend: Backend) -> u8 {
        rank(&self.host, &self.choices, backend)
    }

    pub fn is_better(&self, backend: Backend, other: Backend) -> bool {
        self.rank(backend) > self.rank(other)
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
            || [Expiry::Host, Expiry::Libraries, Expiry::Hold]
                .iter()
                .any(|expiry| self.recall(candidate, *expiry).is_some())
    }

    /// The backend for which the build with this identity was kept or judged, if that is one of `allowed`.
    pub fn known_backend(&self, identity: Sha256, allowed: &[Backend]) -> Option<Backend> {
        let judged = self.past.verdicts.iter().filter_map(|verdict| verdict.build);
        let mut known = self.on_disk().map(Record::key).chain(judged);
        known.find(|key| key.identity == identity && allowed.contains(&key.backend)).map(|key| key.backend)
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
        let targets = self.choices.scope(&self.host, backend).targets;
        best_fit(assets, Kind::Prebuilt(backend), &targets, &self.runtimes(&targets))
            .map(|fit| Candidate::published(fit.asset, backend, None))
    }

    /// On this host state or an earlier one.
    pub fn was_passed_over(&self, candidate: &Candidate) -> bool {
        self.past.verdicts.iter().filter(|verdict| verdict.keeps_build_out()).any(
            |PastVerdict { rejection: known, .. }| {
                (&known.publisher, Some(&known.tag), &known.asset)
                    == (&candidate.publisher, candidate.tag.as_ref(), &candidate.name)
            },
        )
    }

    /// An upgrade never takes a lesser backend than the active one, and a repair never leaves the GPU for the CPU.
    pub fn may_move_to(&self, backend: Backend) -> bool {
        let Some(active) = &self.active else { return true };
        match self.aim {
            Aim::Install => true,
            Aim::Repair => backend != Backend::Cpu || active.plan.backend == Backend::Cpu,
            Aim::Upgrade => !self.is_better(active.plan.backend, backend),
        }
    }

    /// The entry for the record of verdicts, or `None` if this one is not to be remembered.
    pub fn verdict(&self, candidate: &Candidate, expiry: Expiry, rejection: &Rejection) -> Option<PastVerdict> {
        self.past.file(candidate, expiry, rejection, &self.occasion())
    }

    /// The earlier verdicts on `candidate` that still count.
    pub fn verdicts_on(&self, candidate: &Candidate) -> Vec<&PastVerdict> {
        self.past.on(candidate, &self.occasion())
    }

    pub(super) fn recall(&self, candidate: &Candidate, expiry: Expiry) -> Option<&Rejection> {
        self.verdicts_on(candidate)
            .into_iter()
            .find(|verdict| verdict.expiry == expiry)
            .map(|verdict| &verdict.rejection)
    }

    fn occasion(&self) -> Occasion<'_> {
        Occasion { host: &self.host, choices: &self.choices, active: self.active.as_ref() }
    }
}
