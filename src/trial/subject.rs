//! The request for one start of a server on a workload, and the result of that run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::timings::Timings;
use crate::checks::Fault;
use crate::digest::Sha256;
use crate::domain::answers::{Answer, Answers, Noise};
use crate::domain::baseline::{Baseline, Footprint, Inputs, Interface};
use crate::domain::build::BuildKey;
use crate::domain::evidence::{Evidence, NoCpu, Objection};
use crate::domain::question::Question;
use crate::domain::reading::Reading;
use crate::domain::script::Script;
use crate::domain::standing::Measured;
use crate::domain::workload::Workload;
use crate::error::{Cause, Result};
use crate::host::GpuLoad;

/// A build that workloads can be tried on.
pub trait Subject {
    fn build(&self) -> BuildKey;
    /// Returns the hash of the build, its libraries and the host.
    fn setup(&self) -> Sha256;
    /// Reads the build's `--help`, and loads no model.
    fn interface(&self, workload: &Workload) -> Result<Interface>;
    /// Returns how much of the workload's GPUs is held by programs other than the `ignored` processes.
    fn gpu_load(&self, workload: &Workload, ignored: &[u32]) -> GpuLoad;
    /// The server is stopped before this returns, so only one copy of a model is ever loaded.
    fn run(&self, workload: &Workload, request: &Request) -> Result<RunResult>;
    /// Checks whether the CPU could repeat `run` in the memory that is available now.
    fn room_for_cpu(&self, workload: &Workload, run: &ServerRun) -> Result<CpuRoom, NoCpu>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuRoom {
    BesideServices,
    Alone,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub purpose: Purpose,
    /// The questions to ask. With `None`, all that suit the model are asked, except for those in `left_out`.
    pub questions: Option<BTreeSet<Question>>,
    pub left_out: BTreeSet<Question>,
    /// The questions whose replies had the right form before. Only those are worth several tries.
    pub parsed: BTreeSet<Question>,
    pub script: Script,
    /// Keeps the questions within this many tokens, for a build that has less context.
    pub max_context: Option<usize>,
    /// Each speed is timed for at least this long.
    pub timing: Duration,
    /// After this long the server has hung.
    pub limit: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// An answer counts only if it can be relied on to come again.
    Baseline,
    #[default]
    Comparison,
    /// Only the speeds are wanted.
    Timing,
    /// Only the answers are wanted, from the CPU.
    Cpu,
    /// Only the answers are wanted, with flash attention flipped so that the rounding changes.
    OtherAttention,
}

impl Request {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            questions: None,
            left_out: BTreeSet::new(),
            parsed: BTreeSet::new(),
            script: Script::default(),
            max_context: None,
            timing: Duration::from_millis(600),
            limit: None,
        }
    }

    /// Asks whatever was answered for the baseline.
    pub fn for_baseline(baseline: &Baseline) -> Self {
        let parsed = baseline.answers.iter().filter(|(_, answer)| **answer == Answer::Parsed);
        Self {
            questions: Some(baseline.answers.keys().copied().collect()),
            left_out: baseline.left_out.clone(),
            parsed: parsed.map(|(question, _)| *question).collect(),
            script: baseline.script.clone(),
            ..Self::new(Purpose::Comparison)
        }
    }

    /// Asks only some of the questions, for another purpose.
    #[must_use]
    pub fn only(&self, purpose: Purpose, questions: impl IntoIterator<Item = Question>) -> Self {
        Self { purpose, questions: Some(questions.into_iter().collect()), ..self.clone() }
    }
}

pub type RunResult = Result<Box<ServerRun>, RunFailure>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerRun {
    pub purpose: Purpose,
    pub answers: Answers,
    /// The server's reply to each question that it turned down.
    pub refusals: BTreeMap<Question, String>,
    /// The end of what the owner's check printed, if it failed. It is shown and never stored.
    pub check_output: Vec<String>,
    /// The questions that did not fit in its context.
    pub too_long: BTreeSet<Question>,
    /// The request's script, with the parts that this run wrote.
    pub script: Script,
    pub timings: Timings,
    pub footprint: Footprint,
    /// Whether the log shows weights, and none of them on a GPU that was wanted.
    pub is_off_gpu: bool,
    pub load_seconds: f64,
    pub seconds: f64,
    /// The file that the server says it loaded.
    pub model: Option<PathBuf>,
    /// Each model that a router's presets or folder name, with its arguments.
    pub routes: BTreeMap<String, Vec<String>>,
}

impl ServerRun {
    /// Makes a run from a baseline, for when the reference cannot be run. It has no speeds and no deep text.
    pub fn of_baseline(baseline: &Baseline) -> Self {
        let mut answers = baseline.answers.clone();
        answers.remove(&Question::DeepText);
        Self { answers, footprint: baseline.footprint, ..Self::default() }
    }

    pub fn to_baseline(&self, inputs: Inputs) -> Baseline {
        let mut answers = self.answers.clone();
        // Whether there is room and time to go deep depends on the night, so every trial is to try.
        if answers.contains_key(&Question::Text) {
            answers.insert(Question::DeepText, Answer::Answered);
        }
        Baseline {
            inputs,
            script: Script { depth: None, ..self.script.clone() },
            noise: Noise::default().updated(&answers),
            answers,
            left_out: BTreeSet::new(),
            footprint: self.footprint,
            interface: Interface::default(),
        }
    }

    pub fn to_measured(&self) -> Measured {
        let mut speeds = self.timings.speeds();
        speeds.retain(|metric, _| metric.counts_tokens());
        let questions = self.answers.keys().copied().collect();
        Measured { speeds, context: self.footprint.context, questions, seconds: self.seconds }
    }

    pub fn text(&self) -> Option<&Reading> {
        self.answers.get(&Question::Text)?.reading()
    }

    /// Asks one of this run's questions again, for a second opinion.
    pub fn request_again(&self, purpose: Purpose, question: Question) -> Request {
        let request =
            Request { script: self.script.clone(), max_context: Some(self.footprint.context), ..Request::new(purpose) };
        request.only(purpose, [question])
    }
}

/// The reason why a run did not finish.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
