//! One start of a server on a workload: what it is asked, and what comes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::speed::Turn;
use crate::checks::Fault;
use crate::digest::Sha256;
use crate::domain::answers::{Answer, Answers, Question};
use crate::domain::baseline::{Baseline, Footprint, Interface, Metric, Sizes};
use crate::domain::build::BuildKey;
use crate::domain::evidence::{Evidence, NoCpu, Objection};
use crate::domain::workload::Workload;
use crate::error::{Cause, Result};
use crate::host::GpuLoad;

/// A build that workloads can be tried on.
pub trait Subject {
    fn build(&self) -> BuildKey;
    /// The hash of the build, its libraries and the host.
    fn setup(&self) -> Sha256;
    /// Loads no model.
    fn interface(&self, workload: &Workload) -> Result<Interface>;
    /// What others hold of the GPUs that the workload would use.
    fn gpu_load(&self, workload: &Workload) -> GpuLoad;
    /// The server is stopped before this returns, so only one copy of a model is ever loaded.
    fn run(&self, workload: &Workload, request: &Request) -> Result<RunResult>;
    /// This build's answers with no GPU, to some of the questions of `run`.
    fn run_on_cpu(
        &self,
        workload: &Workload,
        run: &ServerRun,
        questions: &[Question],
    ) -> Result<Result<Answers, NoCpu>>;
}

#[derive(Clone)]
pub struct Request {
    pub purpose: Purpose,
    /// `None` asks all that suit the model, but for `left_out`.
    pub questions: Option<BTreeSet<Question>>,
    pub left_out: BTreeSet<Question>,
    /// The questions whose replies had the right form before. Only those are worth several tries.
    pub parsed: BTreeSet<Question>,
    /// `None` has the run settle them.
    pub sizes: Option<Sizes>,
    pub effort: Effort,
    /// After this long the server has hung.
    pub limit: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// An answer counts only if it can be relied on to come again.
    Baseline,
    Comparison,
    /// Speeds alone.
    Timing,
    /// Answers alone.
    Cpu,
}

/// What is timed, and for how long.
#[derive(Clone, Copy)]
pub struct Effort {
    pub prompt: usize,
    pub generated: usize,
    pub runs: usize,
    /// Quick runs are repeated to fill this time.
    pub least: Duration,
}

impl Effort {
    pub const GATE: Self = Self { prompt: 512, generated: 32, runs: 3, least: Duration::from_millis(600) };
    /// The lengths are `llama-bench`'s.
    pub const BENCH: Self = Self { prompt: 512, generated: 128, runs: 3, least: Duration::from_secs(1) };
    pub const MINIATURE: Self = Self { prompt: 64, generated: 16, runs: 2, least: Duration::from_millis(100) };
    pub const ONCE: Self = Self { prompt: 32, generated: 16, runs: 1, least: Duration::ZERO };
}

impl Request {
    pub fn new(purpose: Purpose, effort: Effort) -> Self {
        let none = BTreeSet::new;
        Self { purpose, questions: None, left_out: none(), parsed: none(), sizes: None, effort, limit: None }
    }

    /// Asks whatever was answered for the baseline.
    pub fn again(baseline: &Baseline) -> Self {
        let parsed = baseline.answers.iter().filter(|(_, answer)| **answer == Answer::Parsed);
        Self {
            questions: Some(baseline.answers.keys().copied().collect()),
            parsed: parsed.map(|(question, _)| *question).collect(),
            sizes: Some(baseline.sizes),
            limit: baseline.time_limit(),
            ..Self::new(Purpose::Comparison, Effort::GATE)
        }
    }

    /// The same, but only to time these.
    #[must_use]
    pub fn timing(&self, metrics: impl IntoIterator<Item = Metric>) -> Self {
        Self {
            purpose: Purpose::Timing,
            questions: Some(metrics.into_iter().map(Metric::question).collect()),
            ..self.clone()
        }
    }
}

pub type RunResult = Result<Box<ServerRun>, RunFailure>;

#[derive(Clone, Default)]
pub struct ServerRun {
    pub answers: Answers,
    /// What the server said to the questions that it turned down.
    pub refusals: BTreeMap<Question, String>,
    /// The failures for which questions were left out of this run.
    pub fatal: Vec<Evidence>,
    pub sizes: Sizes,
    pub turn: Turn,
    pub footprint: Footprint,
    /// Whether the log shows weights, and none of them on a GPU that was wanted.
    pub is_off_gpu: bool,
    /// Whether `--fit` found too little free memory.
    pub was_squeezed: bool,
    pub seconds: f64,
    /// The file that the server says it loaded.
    pub model: Option<std::path::PathBuf>,
    /// Each model that a router's presets or folder name, with its arguments.
    pub routes: BTreeMap<String, Vec<String>>,
}

/// Why a run did not get to its end.
#[derive(Clone, Debug)]
pub struct RunFailure {
    pub cause: Cause,
    pub fault: Fault,
    pub detail: String,
    /// The question that it ended on, if the server is of use without that one.
    pub question: Option<Question>,
}

impl RunFailure {
    pub fn objection(&self) -> Objection {
        Objection::new(self.cause.clone(), [Evidence::Failed { question: self.question, detail: self.detail.clone() }])
    }
}
