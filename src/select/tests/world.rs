//! A machine and its publishers on paper, and commands that follow `select` as the real ones do.

use std::rc::Rc;

use crate::build::{Build, Failure, Record};
use crate::candidate::{Candidate, Lasting, Rejection};
use crate::cause::Cause;
use crate::checks::{Facts, Flaw, Proof};
use crate::choices::Choices;
use crate::digest::Sha256;
use crate::environment::{Ordering, Plan};
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::host::{Gpu, Host};
use crate::publisher::{ARCH, Asset, Kind, Listing, Offers, Tag};
use crate::select::*;
use crate::state::SteppedBack;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Sound,
    LacksMtp,
    Crashes,
    Hangs,
    /// A flaw of silently wrong output.
    Wrong,
    /// A flaw that crashes, and has a workaround.
    Avoidable,
    /// On the workloads.
    Slow,
    Garbles,
}

#[derive(Default)]
pub struct World {
    /// Newest first, all of them Unsloth's.
    pub published: Vec<(Asset, Health)>,
    pub is_offline: bool,
    /// Every trial is undecided.
    pub is_bad_night: bool,
    pub choices: Choices,
    /// The first is active.
    pub kept: Vec<Record>,
    pub stepped_back: Option<SteppedBack>,
    pub accepted: Vec<Cause>,
    pub remembered: Vec<(Sha256, Rejection)>,
    /// The steps of the last command, such as `try rocm-2`.
    pub steps: Vec<String>,
}

impl Offers for World {
    fn publishers(&self) -> Vec<&str> {
        vec!["unsloth"]
    }

    fn is_partial(&self) -> bool {
        false
    }

    fn tag(&self, _: &str, age: usize) -> Result<Option<Tag>> {
        let mut tags: Vec<_> = self.published.iter().map(|(asset, _)| asset.tag.clone()).collect();
        tags.dedup();
        if self.is_offline { Err(Error::network("down")) } else { Ok(tags.into_iter().nth(age)) }
    }

    fn assets(&self, _: &str, tag: &Tag) -> Listing {
        Ok(self.published.iter().map(|(asset, _)| asset.clone()).filter(|asset| asset.tag == *tag).collect::<Rc<_>>())
    }

    fn conda(&self, _: Option<&Tag>, _: Backend) -> Result<Option<Asset>> {
        Ok(None)
    }
}

impl World {
    pub fn publish(&mut self, number: u64, kind: Kind, health: Health) {
        let (name, targets) = (format!("{kind}-{number}"), vec!["gfx1201".parse().unwrap()]);
        let (publisher, tag, sha256) = ("unsloth".into(), Tag::of_build(Some(number)), Some(Sha256::of(&name)));
        self.published.insert(
            0,
            (
                Asset { publisher, tag, commit: None, name, kind, arch: ARCH.into(), targets, sha256, size: None },
                health,
            ),
        );
    }

    pub fn health(&mut self, name: &str) -> &mut Health {
        &mut self.published.iter_mut().find(|(asset, _)| asset.name == name).unwrap().1
    }

    pub fn active(&self) -> Option<&str> {
        self.kept.first().map(|active| active.build.id.as_str())
    }

    pub fn install(&mut self) {
        self.command(&[Aim::Install]);
    }

    pub fn update(&mut self) {
        self.command(&[Aim::Repair, Aim::Upgrade, Aim::Upgrade]);
    }

    pub fn rollback(&mut self) {
        if let [left, to, ..] = &self.kept[..] {
            let (backend, publisher, tag) = (left.plan.backend, left.build.publisher.clone(), left.build.tag.clone());
            self.stepped_back = Some(SteppedBack { backend, publisher, tag, commit: None, to: Some(to.plan.backend) });
            self.kept.swap(0, 1);
        }
    }

    fn command(&mut self, aims: &[Aim]) {
        self.steps.clear();
        let mut history = History::default();
        for aim in aims {
            match self.climb(*aim, &mut history) {
                None => return,
                Some(Step::End) if *aim != Aim::Upgrade => return,
                Some(Step::Take(taken, _)) if *aim == Aim::Repair || taken.record().is_some() => {}
                Some(_) => break,
            }
        }
        self.stepped_back.take_if(|_| aims == [Aim::Install]);
        let old = to_remove(
            self.kept.iter().map(|record| record.build.id.clone()).collect(),
            Keep::Usual,
            &self.situation(Aim::Upgrade),
        );
        self.kept.retain(|record| !old.contains(&record.build.id));
    }

    /// The last step, or `None` after an undecided trial.
    fn climb(&mut self, aim: Aim, history: &mut History) -> Option<Step> {
        loop {
            assert!(self.steps.len() < 100, "{:?}", self.steps);
            let situation = self.situation(aim);
            let (verb, candidate, outcome) = match next(&situation, self, history) {
                Step::Try(_) if self.is_bad_night => return None,
                Step::Try(candidate) => ("try", candidate.clone(), self.judge(&situation, &candidate)),
                Step::Recall(candidate, rejection) => ("recall", candidate, Outcome::Recalled(rejection.cause)),
                Step::Hold(candidate, hold) => {
                    self.remembered.extend(situation.key(&candidate, Lasting::Hold).map(|key| (key, hold)));
                    ("hold", candidate, Outcome::Held)
                }
                Step::Measure(candidate) => {
                    let cause = if *self.health(&candidate.name) == Health::Slow {
                        Cause::SLOWER
                    } else {
                        Cause::GARBAGE_OUTPUT
                    };
                    let workout = Workout::Failed(cause, String::new());
                    ("measure", candidate.clone(), Outcome::Passed(Merits { workout, ..self.merits(&candidate) }))
                }
                Step::Report(gap) => {
                    history.gaps.push(gap);
                    continue;
                }
                Step::Take(candidate, _) => {
                    self.take(&candidate);
                    history.forget_passes();
                    return Some(Step::Take(candidate, Vec::new()));
                }
                Step::End => return Some(Step::End),
            };
            self.steps.push(format!("{verb} {}", candidate.name));
            history.record(candidate, outcome);
        }
    }

    fn judge(&mut self, situation: &Situation, candidate: &Candidate) -> Outcome {
        let cause = match *self.health(&candidate.name) {
            Health::Crashes => Cause::STARTUP_CRASH,
            Health::Hangs => Cause::GPU_HANG,
            _ => return Outcome::Passed(self.merits(candidate)),
        };
        for record in self.kept.iter_mut().filter(|record| record.build.id == candidate.name) {
            record.failure = Some(Failure { cause: cause.clone(), detail: String::new() });
        }
        self.remembered.extend(
            situation.key(candidate, Lasting::Host).map(|key| (key, candidate.rejection(cause.clone(), String::new()))),
        );
        Outcome::Rejected(cause)
    }

    fn merits(&mut self, candidate: &Candidate) -> Merits {
        let features = (*self.health(&candidate.name) != Health::LacksMtp).then(|| "mtp".into()).into_iter().collect();
        let flaw = |cause, workaround| vec![Flaw { case: "hybrid".into(), cause, detail: String::new(), workaround }];
        let flaws = match self.health(&candidate.name) {
            Health::Wrong => flaw(Cause::GARBAGE_OUTPUT, Some(Vec::new())),
            Health::Avoidable => flaw(Cause::INFERENCE_CRASH, Some(Vec::new())),
            _ => Vec::new(),
        };
        let is_due = [Health::Slow, Health::Garbles].contains(self.health(&candidate.name));
        Merits {
            facts: Facts { features, ..Facts::default() },
            flaws,
            workout: if is_due { Workout::Due } else { Workout::Passed },
        }
    }

    fn take(&mut self, candidate: &Candidate) {
        let build = Build {
            id: candidate.name.clone(),
            publisher: candidate.publisher.clone(),
            tag: candidate.tag.clone().unwrap(),
            commit: None,
            origin: candidate.origin(),
            identity: candidate.asset().unwrap().sha256.unwrap(),
            asset: candidate.asset().cloned(),
            bin: "".into(),
            choices: self.choices.clone(),
        };
        let plan = Plan {
            backend: candidate.backend,
            ordering: Ordering::Bundled,
            rocm: None,
            library_path: Vec::new(),
            preload: Vec::new(),
            gfx_override: None,
            gpus: Vec::new(),
            drives: Vec::new(),
            vulkan_mask: None,
        };
        let Merits { facts, flaws, .. } = self.merits(candidate);
        let record = Record { flaws: Some(flaws), ..Record::new(build, plan, facts, Proof::Inference) };
        self.kept.retain(|kept| kept.build.id != candidate.name);
        self.kept.insert(0, record);
        self.steps.push(format!("take {}", candidate.name));
    }

    fn situation(&self, aim: Aim) -> Situation {
        let mut host = Host::default();
        host.topology.gpus.push(Gpu { gfx: "gfx1201".parse().ok(), rocm_index: Some(0), ..Gpu::default() });
        host.os.glibc = Some("2.39".into());
        let state = HostState { fingerprint: Sha256::of("host"), libraries: Sha256::of("libraries") };
        Situation {
            aim,
            host,
            choices: self.choices.clone(),
            active: self.kept.first().cloned(),
            kept: self.kept.iter().map(|record| Kept { record: record.clone(), is_current: true }).collect(),
            shared: Vec::new(),
            stepped_back: self.stepped_back.clone(),
            memory: Memory { host: state, workloads: Sha256::of(""), rejections: self.remembered.clone() },
            accepted: self.accepted.clone(),
            wheels: Vec::new(),
        }
    }
}
