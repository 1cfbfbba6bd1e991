//! Builds and a machine on paper, for the real gate to judge.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::checks::Fault;
use crate::digest::Sha256;
use crate::domain::answers::{Answer, Answers};
use crate::domain::baseline::{Footprint, Interface};
use crate::domain::build::BuildKey;
use crate::domain::event::Event;
use crate::domain::evidence::{NoCpu, Objection};
use crate::domain::question::Question;
use crate::domain::reading::{BatchEnd, Distribution, Reading};
use crate::domain::speed::Metric;
use crate::domain::workload::Workload;
use crate::error::{Cause, Result};
use crate::evaluate::gate::Machine;
use crate::host::gpu_load::{GpuLoad, Memory};
use crate::trial::subject::{CpuRoom, Purpose, Request, RunFailure, RunResult, ServerRun, Subject};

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
    /// The rest show only on the workload.
    Slow,
    Garbles,
    /// Its CPU is as wrong as its GPU.
    SharesBug,
    DiesOnModel,
    CutsContext,
}

/// What is wrong with the night, and with no build.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ServiceProblem {
    #[default]
    None,
    ModelAway,
    /// A browser holds some of the GPU, which pushes layers to the CPU.
    GpuShared,
    /// The server that is started after this many others crashes.
    CrashOnce(usize),
    /// The same, but it only runs at a third of its speed.
    SlowOnce(usize),
    /// The same, but by luck it runs half as fast again.
    FastOnce(usize),
    Loaded,
    /// The services have been down for over five minutes.
    LongDown,
}

#[derive(Default)]
pub struct Night {
    /// Each timing is off by up to this share, in either direction.
    pub jitter: f64,
    pub seed: u64,
    pub trouble: ServiceProblem,
    /// How many servers have been started.
    pub starts: Cell<usize>,
    pub events: RefCell<Vec<Event>>,
}

pub struct PaperBuild {
    pub key: BuildKey,
    pub setup: Sha256,
    pub health: Health,
    pub speed: f64,
    pub night: Rc<Night>,
}

impl Machine for Night {
    fn inspect(&self, _: &Workload) -> Result<u64, Objection> {
        if self.trouble == ServiceProblem::ModelAway { Err(Objection::new(Cause::MISSING_MODEL, [])) } else { Ok(0) }
    }

    fn is_short_of_time(&self) -> bool {
        self.trouble == ServiceProblem::LongDown
    }

    fn tell(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}

fn answers(is_right: bool) -> Answers {
    let sure = |probability| Distribution([(u32::from(is_right), probability)].into());
    let batched = vec![BatchEnd { size: 2, position: 0, distribution: sure(0.99) }; 3];
    [(Question::Text, Answer::Reading(Reading { singly: vec![sure(1.0)], batched }))].into()
}

impl Subject for PaperBuild {
    fn build(&self) -> BuildKey {
        self.key
    }

    fn setup(&self) -> Sha256 {
        self.setup
    }

    fn interface(&self, _: &Workload) -> Result<Interface> {
        Ok(Interface::default())
    }

    fn gpu_load(&self, _: &Workload, _: &[u32]) -> GpuLoad {
        let used = if self.night.trouble == ServiceProblem::GpuShared { 8 << 30 } else { 0 };
        GpuLoad {
            memory: vec![Memory { total: 32 << 30, used, free: (32 << 30) - used, ..Memory::default() }],
            holders: Vec::new(),
        }
    }

    fn run(&self, _: &Workload, request: &Request) -> Result<RunResult> {
        if request.purpose == Purpose::Cpu {
            return Ok(Ok(
                ServerRun { answers: answers(self.health != Health::SharesBug), ..ServerRun::default() }.into()
            ));
        }
        let trouble = self.night.trouble;
        let start = self.night.starts.replace(self.night.starts.get() + 1);
        if trouble == ServiceProblem::CrashOnce(start) || [Health::DiesOnModel, Health::Crashes].contains(&self.health)
        {
            let cause = Cause::INFERENCE_CRASH;
            return Ok(Err(RunFailure { cause, fault: Fault::Build, detail: String::new(), question: None }));
        }
        let is_shared = trouble == ServiceProblem::GpuShared;
        let is_hindered = is_shared || [ServiceProblem::Loaded, ServiceProblem::SlowOnce(start)].contains(&trouble);
        let mut run = ServerRun {
            // On the CPU even a build with a wrong kernel is right.
            answers: answers(self.health != Health::SharesBug && (self.health != Health::Garbles || is_shared)),
            footprint: Footprint {
                context: if self.health == Health::CutsContext { 512 } else { 8192 },
                gpu_weights_mib: if is_shared { 10.0 } else { 100.0 },
                gpu_memory_mib: 100.0,
            },
            ..ServerRun::default()
        };
        let mut speed = self.speed * if self.health == Health::Slow { 0.5 } else { 1.0 };
        if is_hindered {
            speed *= 0.33;
        } else if trouble == ServiceProblem::FastOnce(start) {
            speed *= 1.5;
        }
        let luck = fastrand::Rng::with_seed(self.night.seed * 100 + start as u64).f64() * 2.0 - 1.0;
        run.timings.add([(Metric::Generation, speed * (1.0 + luck * self.night.jitter))].into());
        Ok(Ok(run.into()))
    }

    fn room_for_cpu(&self, _: &Workload, _: &ServerRun) -> Result<CpuRoom, NoCpu> {
        Ok(CpuRoom::BesideServices)
    }
}
