//! Builds and a machine on paper, for the real gate to judge.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::checks::Fault;
use crate::digest::Sha256;
use crate::domain::answers::{Answer, Answers, Question};
use crate::domain::baseline::{Footprint, Inputs, Interface, Metric};
use crate::domain::build::{BuildKey, Day};
use crate::domain::event::Event;
use crate::domain::evidence::{NoCpu, Objection};
use crate::domain::workload::Workload;
use crate::error::{Cause, Result};
use crate::evaluate::gate::Machine;
use crate::evaluate::gate::files::Files;
use crate::host::gpu_load::{GpuLoad, Memory};
use crate::trial::subject::{Request, RunFailure, RunResult, ServerRun, Subject};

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
pub enum Trouble {
    #[default]
    None,
    ModelAway,
    /// A browser holds some of the GPU, which pushes layers to the CPU.
    GpuShared,
    /// The server that is started after this many others crashes.
    CrashOnce(usize),
    /// The same, but it only runs at a third of its speed.
    SlowOnce(usize),
    Loaded,
}

#[derive(Default)]
pub struct Night {
    pub day: Day,
    pub trouble: Trouble,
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
    fn inspect(&self, _: &Workload) -> Result<Files, Objection> {
        let inputs = Inputs { line: Sha256::of("line"), files: Sha256::of("files") };
        (self.trouble != Trouble::ModelAway)
            .then_some(Files { inputs, gpu_bytes: 0 })
            .ok_or(Objection::new(Cause::MISSING_MODEL, []))
    }

    fn today(&self) -> Day {
        self.day
    }

    fn tell(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}

fn answers(is_right: bool) -> Answers {
    [(Question::Text, Answer::Distributions(vec![[(u32::from(is_right), 1.0)].into()]))].into()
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

    fn gpu_load(&self, _: &Workload) -> GpuLoad {
        let used = if self.night.trouble == Trouble::GpuShared { 8 << 30 } else { 0 };
        GpuLoad { memory: vec![Memory { total: 32 << 30, used, free: (32 << 30) - used }], holders: Vec::new() }
    }

    fn run(&self, _: &Workload, _: &Request) -> Result<RunResult> {
        let (trouble, start) = (self.night.trouble, self.night.starts.replace(self.night.starts.get() + 1));
        if trouble == Trouble::CrashOnce(start) || [Health::DiesOnModel, Health::Crashes].contains(&self.health) {
            let cause = Cause::INFERENCE_CRASH;
            return Ok(Err(RunFailure { cause, fault: Fault::Build, detail: String::new(), question: None }));
        }
        let is_shared = trouble == Trouble::GpuShared;
        let is_hindered = is_shared || [Trouble::Loaded, Trouble::SlowOnce(start)].contains(&trouble);
        let mut run = ServerRun {
            // On the CPU even a build with a wrong kernel is right.
            answers: answers(self.health != Health::SharesBug && (self.health != Health::Garbles || is_shared)),
            footprint: Footprint {
                context: if self.health == Health::CutsContext { 512 } else { 8192 },
                gpu_weights_mib: if is_shared { 10.0 } else { 100.0 },
                gpu_memory_mib: 100.0,
            },
            was_squeezed: is_shared,
            ..ServerRun::default()
        };
        let share = if is_hindered { 0.33 } else { 1.0 } * if self.health == Health::Slow { 0.5 } else { 1.0 };
        run.turn.add(Metric::Generation, Some(self.speed * share));
        Ok(Ok(run.into()))
    }

    fn run_on_cpu(&self, _: &Workload, _: &ServerRun, _: &[Question]) -> Result<Result<Answers, NoCpu>> {
        Ok(Ok(answers(self.health != Health::SharesBug)))
    }
}
