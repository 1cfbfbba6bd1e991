//! What a workload did when it was known to be good. These types are stored as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::answers::{Answers, Question};
use super::build::{BuildKey, Day};
use crate::digest::Sha256;
use crate::llama::Line;

/// A build within this share of the best speeds becomes the baseline's build.
const AS_FAST: f64 = 0.03;
/// After undecided runs on this many days, what the active build does now becomes the baseline.
const UNDECIDED_DAYS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub inputs: Inputs,
    /// The build to which any difference is put.
    pub build: BuildKey,
    /// The hash of the active build, its libraries and the host, when it last met this baseline.
    pub met_by: Sha256,
    pub answers: Answers,
    pub sizes: Sizes,
    pub footprint: Footprint,
    pub interface: Interface,
    /// For a router, the line of each model that its presets or its folder name.
    pub routes: BTreeMap<String, Line>,
    /// They never drift down.
    pub best: Speeds,
    /// The speeds of `build` itself.
    pub own: Speeds,
    /// How many more builds must pass in turns with `build`, as the speeds may be those of a busy moment.
    pub turns_owed: u8,
    /// The share of the GPUs' memory that other programs held.
    pub others_share: f64,
    /// How long a whole trial took.
    pub seconds: f64,
    pub undecided_days: BTreeSet<Day>,
}

/// The hashes of what the answers depend on, besides the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub line: Sha256,
    pub files: Sha256,
}

/// The lengths of the questions, in tokens. The first run settles them for all that follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub text: usize,
    pub prompt: usize,
    pub generated: usize,
    /// Zero if there was no room or time to go deep.
    pub deep: usize,
    /// The longest text to embed or rerank, in characters.
    pub input: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// One slot's context, in tokens.
    pub context: usize,
    pub gpu_weights_mib: f64,
    /// The weights with the cache and the working memory.
    pub gpu_memory_mib: f64,
}

/// How a build reads a line, as its `--help` tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// The line's flags and variables that it does not list.
    pub unknown: BTreeSet<String>,
    /// The defaults to which the line leaves its address, by flag.
    pub defaults: BTreeMap<String, String>,
}

/// Tokens a second.
pub type Speeds = BTreeMap<Metric, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metric {
    Prompt,
    Generation,
    DeepPrompt,
    DeepGeneration,
    Embedding,
    Reranking,
}

impl Metric {
    /// The question along with which it is timed.
    pub fn question(self) -> Question {
        match self {
            Self::Prompt | Self::Generation => Question::Text,
            Self::DeepPrompt | Self::DeepGeneration => Question::DeepText,
            Self::Embedding => Question::Embeddings,
            Self::Reranking => Question::Reranking,
        }
    }
}

impl Baseline {
    pub fn is_nearly_as_fast(&self, speeds: &Speeds) -> bool {
        self.best.iter().all(|(metric, best)| speeds.get(metric).is_some_and(|speed| *speed >= best * (1.0 - AS_FAST)))
    }

    /// After this long a server has hung.
    pub fn time_limit(&self) -> Option<std::time::Duration> {
        std::time::Duration::try_from_secs_f64(self.seconds * 5.0 + 30.0).ok()
    }

    pub fn has_been_undecided_too_long(&self) -> bool {
        self.undecided_days.len() >= UNDECIDED_DAYS
    }
}

/// The higher of each speed.
pub fn fastest(one: &Speeds, other: &Speeds) -> Speeds {
    let higher =
        |(metric, speed): (&Metric, &f64)| (*metric, other.get(metric).map_or(*speed, |theirs| theirs.max(*speed)));
    other.clone().into_iter().chain(one.iter().map(higher)).collect()
}
