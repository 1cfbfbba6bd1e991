//! The findings of a trial, as data. `ui/evidence.rs` puts them into words, and the JSON shows these fields.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::flaw::Flaw;
use super::question::Question;
use super::speed::Metric;
use crate::error::Cause;
use crate::label::Label;
use crate::process::running::Address;
use crate::systemd::Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Evidence {
    /// The server ended or refused, and `detail` quotes it.
    Failed {
        question: Option<Question>,
        detail: String,
    },
    Distance {
        question: Question,
        from: Source,
        /// The batch size that was judged alone, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        batch_size: Option<usize>,
        #[serde(flatten)]
        distance: Distance,
    },
    /// A question got no answer, or a plainer one than before.
    Unanswered {
        question: Question,
        detail: Option<String>,
    },
    /// The router no longer offers these models, or the template drops these parts of a chat.
    LeftOut {
        question: Question,
        names: Vec<String>,
    },
    /// The answer holds NaN, or the same number throughout.
    Unusable {
        question: Question,
    },
    /// An earlier run found the answers wrong.
    FoundWrong,
    NoCpu {
        why: NoCpu,
    },
    /// `baseline` is the reference's figure from the same pair of runs.
    Speed {
        metric: Metric,
        baseline: f64,
        now: f64,
    },
    /// The times that `install --fastest` measured.
    Backends {
        rocm_seconds: f64,
        vulkan_seconds: f64,
    },
    Untimed {
        metric: Metric,
    },
    Context {
        baseline: usize,
        now: usize,
    },
    GpuWeights {
        baseline_mib: f64,
        now_mib: f64,
    },
    GpuMemory {
        baseline_mib: f64,
        now_mib: f64,
    },
    LoadTime {
        baseline_seconds: f64,
        now_seconds: f64,
    },
    OffGpu,
    UnknownFlags {
        names: Vec<String>,
    },
    DefaultMoved {
        flag: String,
        baseline: String,
        now: String,
    },
    LostFeatures {
        names: Vec<String>,
    },
    LostMiniatures {
        cases: Vec<String>,
    },
    Flaw(Flaw),
    FileAway {
        path: PathBuf,
    },
    FileCut {
        path: PathBuf,
    },
    GpuShared {
        share: f64,
    },
    /// The evidence before this is about the reference, which failed or did not match the baseline.
    #[serde(rename = "witness-differs")]
    OfReference,
    /// The reference ran far below its usual speed.
    #[serde(rename = "witness-slow")]
    ReferenceSlow {
        metric: Metric,
        #[serde(rename = "best")]
        usual: f64,
        now: f64,
    },
    /// The failure before this did not come again.
    OnlyOnce,
    InService {
        unit: Unit,
        trouble: ServiceProblem,
    },
    /// The build was slower in only two of three pairs.
    Noisy,
}

/// How far two answers lie apart, and how far healthy ones may.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distance {
    pub value: f64,
    pub limit: f64,
}

impl Distance {
    pub fn is_near(self) -> bool {
        self.value <= self.limit
    }
}

/// The source of the answers that a distance is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The reference in the same run, or its answers in the baseline.
    #[serde(rename = "baseline")]
    Reference,
    OwnCpu,
    #[serde(rename = "baseline-cpu")]
    ReferenceCpu,
    /// The same build, reading one token at a time.
    Itself,
}

/// The reason why the CPU could not check the answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoCpu {
    TooBig {
        needed: u64,
        available: u64,
    },
    SizeUnknown,
    /// The trial itself ran on the CPU.
    SameDevice,
    NothingToCompare,
    /// The answers differ only on a question that the CPU is not asked.
    OtherQuestion,
    Failed(String),
}

/// The reason why a service is not back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceProblem {
    /// The service has ended. The text is systemd's account of how.
    Ended(String),
    Unhealthy(Option<Address>),
    NoAnswer(Address),
    Crashes(usize),
    Hung,
}

/// A reason that speaks against a build, or that kept it from being judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub cause: Cause,
    pub workload: Option<Label>,
    pub evidence: Vec<Evidence>,
}

impl Evidence {
    /// Returns the question, if this evidence is a distance.
    pub fn question(&self) -> Option<Question> {
        if let Self::Distance { question, .. } = self { Some(*question) } else { None }
    }
}

impl Objection {
    pub fn workload_name(&self) -> Option<String> {
        self.workload.as_ref().map(ToString::to_string)
    }

    pub fn new(cause: Cause, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        Self { cause, workload: None, evidence: evidence.into_iter().collect() }
    }

    #[must_use]
    pub fn of(self, workload: &impl AsRef<Label>) -> Self {
        Self { workload: Some(workload.as_ref().clone()), ..self }
    }

    #[must_use]
    pub fn and(mut self, evidence: Evidence) -> Self {
        self.evidence.push(evidence);
        self
    }

    /// Returns whether a model's file is missing or damaged, which says nothing about any build.
    pub fn is_about_files(&self) -> bool {
        [Cause::MISSING_MODEL, Cause::CORRUPT_MODEL].contains(&self.cause)
    }

    /// Returns whether the objection is that the answers are wrong or have changed.
    pub fn is_about_answers(&self) -> bool {
        [Cause::GARBAGE_OUTPUT, Cause::OUTPUT_CHANGED].contains(&self.cause)
    }
}
