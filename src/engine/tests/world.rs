//! A store and its publishers on paper, for the real loop to act on.

use std::cell::RefCell;
use std::rc::Rc;

use super::paper::{Health, Night, PaperBuild, ServiceProblem};
use crate::digest::Sha256;
use crate::domain::build::{Build, BuildFailure, BuildKey, Record};
use crate::domain::candidate::Candidate;
use crate::domain::choices::Choices;
use crate::domain::event::{Event, NotTaken};
use crate::domain::evidence::Objection;
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::domain::state::SteppedBack;
use crate::domain::verdict::PastVerdict;
use crate::domain::workload::Workload;
use crate::engine::{Attempt, Effects, Passed, Reach, Search, update};
use crate::environment::{Ordering, Plan};
use crate::error::{Cause, Error, Result};
use crate::evaluate::RejectReason;
use crate::evaluate::gate::{Clearance, Machine};
use crate::freshness;
use crate::gfx::Backend;
use crate::host::{Gpu, Host};
use crate::label::Label;
use crate::llama::Line;
use crate::publisher::{ARCH, Asset, Kind, Listing, Offers, Tag};
use crate::select::{Aim, HostState, Keep, Kept, ListingError, Merits, PastVerdicts, Situation, to_remove};
use crate::trial::subject::Subject;

#[derive(Default)]
pub struct World {
    /// Newest first, all of them Unsloth's, each with its speed.
    pub published: Vec<(Asset, Health, f64)>,
    pub is_offline: bool,
    /// Every probe is undecided.
    pub is_bad_night: bool,
    pub night: Rc<Night>,
    /// How often the host has changed.
    pub host_changes: usize,
    /// The run is killed after this many more writes.
    pub writes_left: Option<usize>,
    pub choices: Choices,
    /// The first is active.
    pub kept: Vec<Record>,
    pub workloads: Vec<Workload>,
    pub stepped_back: Option<SteppedBack>,
    pub accepted: Vec<Cause>,
    pub remembered: Vec<PastVerdict>,
    /// The steps of the last command, such as `try rocm-2`.
    pub steps: RefCell<Vec<String>>,
}

impl Offers for World {
    fn publishers(&self) -> Vec<&str> {
        vec!["unsloth"]
    }

    fn is_partial(&self) -> bool {
        false
    }

    fn tag(&self, _: &str, age: usize) -> Result<Option<Tag>> {
        let mut tags: Vec<_> = self.published.iter().map(|(asset, ..)| asset.tag.clone()).collect();
        tags.dedup();
        if self.is_offline { Err(Error::network("down")) } else { Ok(tags.into_iter().nth(age)) }
    }

    fn assets(&self, _: &str, tag: &Tag) -> Listing {
        Ok(self.published.iter().map(|(asset, ..)| asset.clone()).filter(|asset| asset.tag == *tag).collect::<Rc<_>>())
    }

    fn conda(&self, _: Option<&Tag>, _: Backend) -> Result<Option<Asset>> {
        Ok(None)
    }
}

impl World {
    pub fn publish(&mut self, number: u64, kind: Kind, health: Health) {
        let name = format!("{kind}-{number}");
        let targets = vec!["gfx1201".parse().unwrap()];
        let publisher = "unsloth".into();
        let tag = Tag::of_build(Some(number));
        let sha256 = Some(Sha256::of(&name));
        let asset = Asset { publisher, tag, commit: None, name, kind, arch: ARCH.into(), targets, sha256, size: None };
        self.published.insert(0, (asset, health, 100.0));
    }

    pub fn release(&mut self, name: &str) -> &mut (Asset, Health, f64) {
        self.published.iter_mut().find(|(asset, ..)| asset.name == name).unwrap()
    }

    pub fn active(&self) -> Option<&str> {
        self.kept.first().map(|active| active.build.id.as_str())
    }

    pub fn add_workload(&mut self) {
        self.workloads.push(Workload::new(Label::made_from("chat"), Line::default()));
    }

    pub fn next_night(&mut self, trouble: ServiceProblem) {
        self.night = Night { seed: self.night.seed + 1, jitter: self.night.jitter, trouble, ..Night::default() }.into();
    }

    pub fn install(&mut self) {
        self.command(|search| {
            let Some(best) = search.find(Aim::Install)? else { return Ok(false) };
            search.take(best)?;
            search.effects.stepped_back = None;
            Ok(true)
        });
    }

    pub fn update(&mut self) {
        self.command(|search| update(search, Reach::Newest, |_| false));
    }

    pub fn rollback(&mut self) {
        if let [left, to, ..] = &self.kept[..] {
            let backend = left.plan.backend;
            let publisher = left.build.publisher.clone();
            let tag = left.build.tag.clone();
            self.stepped_back =
                Some(SteppedBack { backend, publisher, tag, identity: None, commit: None, to: Some(to.plan.backend) });
            self.kept.swap(0, 1);
        }
    }

    fn command(&mut self, run: impl FnOnce(&mut Search<&mut Self>) -> Result<bool>) {
        self.steps.take();
        self.night.events.take();
        if run(&mut Search::new(&mut *self)).unwrap_or(false) {
            let ids = self.kept.iter().map(|record| record.build.id.clone()).collect();
            let old = to_remove(ids, Keep::Usual, &self.situation(Aim::Upgrade).unwrap());
            self.kept.retain(|record| !old.contains(&record.build.id));
        }
        self.step(None);
    }

    /// Adds what the loop has told since the last step, and then `next`.
    fn step(&self, next: Option<String>) {
        let told = self.night.events.take().into_iter().filter_map(|event| match event {
            Event::NotTaken { rejection, was_found_earlier: true, .. } => Some(format!("recall {}", rejection.asset)),
            Event::LeftOut { workload } => Some(format!("leave out {workload}")),
            Event::NotTaken { rejection, how: NotTaken::Held, .. } => Some(format!("hold {}", rejection.asset)),
            _ => None,
        });
        self.steps.borrow_mut().extend(told.chain(next));
        assert!(self.steps.borrow().len() < 500, "{:?}", self.steps);
    }

    fn write(&mut self) -> Result<()> {
        let Some(left) = &mut self.writes_left else { return Ok(()) };
        *left = left.checked_sub(1).ok_or(Error::needs_user(Cause::INTERRUPTED, "killed"))?;
        Ok(())
    }

    fn paper(&self, name: &str, backend: Backend) -> Box<dyn Subject> {
        let (_, health, speed) = *self.published.iter().find(|(asset, ..)| asset.name == name).unwrap();
        let key = BuildKey { identity: Sha256::of(name), backend };
        let setup = Sha256::of(format!("{name} {}", self.host_changes));
        Box::new(PaperBuild { key, setup, health, speed, night: self.night.clone() })
    }

    fn fail(&mut self, name: &str, cause: &Cause) {
        for record in self.kept.iter_mut().filter(|record| record.build.id == name) {
            record.failure = Some(BuildFailure { cause: cause.clone(), detail: String::new() });
        }
    }
}

impl Effects for &mut World {
    type Build = ();

    fn situation(&self, aim: Aim) -> Result<Situation> {
        let mut host = Host::default();
        host.topology.gpus.push(Gpu { gfx: "gfx1201".parse().ok(), rocm_index: Some(0), ..Gpu::default() });
        host.os.glibc = Some("2.39".into());
        let fingerprint = Sha256::of(self.host_changes.to_string());
        let state = HostState { fingerprint, with_options: fingerprint, libraries: Sha256::of("") };
        Ok(Situation {
            aim,
            host,
            choices: self.choices.clone(),
            active: self.kept.first().cloned(),
            kept: self.kept.iter().map(|record| Kept { record: record.clone(), is_current: true }).collect(),
            shared: Vec::new(),
            stepped_back: self.stepped_back.clone(),
            past: PastVerdicts {
                host: state,
                workloads: freshness::workload_keys(&Label::made_from("default"), &self.workloads),
                verdicts: self.remembered.clone(),
            },
            needed_builds: self.workloads()?.iter().flat_map(Workload::needed_builds).collect(),
            earlier_references: Vec::new(),
            accepted: self.accepted.clone(),
            wheels: Vec::new(),
        })
    }

    fn offers(&self) -> &dyn Offers {
        &**self
    }

    fn machine(&self) -> &dyn Machine {
        &*self.night
    }

    fn describe(&self, _: &Objection) -> String {
        String::new()
    }

    fn warn_of_outage(&self, _: &ListingError) {}

    fn attempt(&mut self, _: &Situation, candidate: &Candidate, excluded_orderings: &[String]) -> Result<Attempt<()>> {
        if self.is_bad_night {
            return Ok(Attempt::Undecided(
                candidate.clone().into(),
                Error::needs_user(Cause::GPU_HANG, "a bad night"),
                Vec::new(),
            ));
        }
        let rejected =
            |cause| Attempt::Rejected(candidate.clone().into(), RejectReason::new(cause, String::new()), Vec::new());
        // Each build has only one ordering.
        if !excluded_orderings.is_empty() {
            return Ok(rejected(Cause::MISSING_LIBRARY));
        }
        self.step(Some(format!("try {}", candidate.name)));
        let health = self.release(&candidate.name).1;
        if let Health::Crashes | Health::Hangs = health {
            let cause = if health == Health::Hangs { Cause::GPU_HANG } else { Cause::STARTUP_CRASH };
            self.fail(&candidate.name, &cause);
            return Ok(rejected(cause));
        }
        let flaw =
            |cause| vec![Flaw { case: "hybrid".into(), cause, detail: String::new(), workaround: Some(Vec::new()) }];
        let flaws = match health {
            Health::Wrong => flaw(Cause::GARBAGE_OUTPUT),
            Health::Avoidable => flaw(Cause::INFERENCE_CRASH),
            _ => Vec::new(),
        };
        let features = (health != Health::LacksMtp).then(|| "mtp".into()).into_iter().collect();
        let merits = Merits { facts: Facts { features, ..Facts::default() }, flaws, ..Merits::default() };
        let (candidate, ordering) = (candidate.clone(), plan(candidate.backend).label());
        Ok(Attempt::Passed(
            Passed {
                clearance: None,
                candidate,
                merits,
                proof: Proof::Inference,
                ordering,
                checks: Vec::new(),
                build: (),
            }
            .into(),
        ))
    }

    fn subject(&self, passed: &Passed<()>) -> Box<dyn Subject> {
        self.paper(&passed.candidate.name, passed.candidate.backend)
    }

    fn kept_subject(&self, record: &Record) -> Option<Box<dyn Subject>> {
        Some(self.paper(&record.build.id, record.plan.backend))
    }

    fn workloads(&self) -> Result<Vec<Workload>> {
        let active = self.kept.first().map(Record::key);
        let mut workloads = self.workloads.clone();
        let kept: Vec<_> = self.kept.iter().map(Record::key).collect();
        for workload in &mut workloads {
            workload.settle(active);
            workload.forget_builds_other_than(&kept);
        }
        Ok(workloads)
    }

    fn save_workloads(&mut self, workloads: Vec<Workload>) -> Result<()> {
        self.write().map(|()| self.workloads = workloads)
    }

    fn miniature(&mut self) -> Result<Option<Workload>> {
        Ok(None)
    }

    fn remember(&mut self, verdict: PastVerdict) -> Result<()> {
        self.write().map(|()| self.remembered.insert(0, verdict))
    }

    fn postpone(&mut self, _: &Candidate) {}

    fn mark_failed(&mut self, record: &Record, failure: BuildFailure) -> Result<()> {
        self.write().map(|()| self.fail(&record.build.id, &failure.cause))
    }

    fn activate(&mut self, Passed { candidate, merits, .. }: Passed<()>, clearance: Clearance) -> Result<Record> {
        let build = Build {
            image: None,
            id: candidate.name.clone(),
            publisher: candidate.publisher.clone(),
            tag: candidate.tag.clone().unwrap(),
            commit: None,
            origin: candidate.origin(),
            identity: Sha256::of(&candidate.name),
            asset: candidate.asset().cloned(),
            bin: "".into(),
            choices: self.choices.clone(),
        };
        let record = Record::new(build, plan(candidate.backend), merits.facts, Proof::Inference);
        let record = Record { flaws: Some(merits.flaws), ..record };
        let mut workloads = self.workloads()?;
        clearance.stage(record.key(), self.kept.first().map(Record::key), &mut workloads);
        self.save_workloads(workloads)?;
        self.write()?;
        self.kept.retain(|kept| kept.build.id != candidate.name);
        self.kept.insert(0, record.clone());
        self.step(Some(format!("take {}", candidate.name)));
        Ok(record)
    }
}

fn plan(backend: Backend) -> Plan {
    Plan {
        backend,
        ordering: Ordering::Bundled,
        rocm: None,
        library_path: Vec::new(),
        preload: Vec::new(),
        gfx_override: None,
        gpus: Vec::new(),
        drives: Vec::new(),
        vulkan_mask: None,
    }
}
