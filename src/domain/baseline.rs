//! A baseline holds the answers that a workload gives when all is well. It holds no speeds, since those change from
//! night to night. These types are stored as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::answers::{Answers, Noise};
use super::question::Question;
use super::script::Script;
use crate::digest::Sha256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub inputs: Inputs,
    pub script: Script,
    /// The reference's answers to all but the deep text.
    pub answers: Answers,
    /// The questions that crash the reference, which are not asked again.
    pub left_out: BTreeSet<Question>,
    pub noise: Noise,
    /// The reference's footprint, with the most weights that it has ever had on the GPU. Fewer show that other programs
    /// have crowded it out.
    pub footprint: Footprint,
    pub interface: Interface,
}

/// The hashes of everything that the answers depend on, besides the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The hash of the line and of its files' sizes and times. While it stays the same, no file needs to be read.
    pub stamp: Sha256,
    /// The hash of the line and of samples of its files' content.
    pub content: Sha256,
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
    /// The line's flags and variables that the build does not list.
    pub unknown: BTreeSet<String>,
    /// The build's defaults for `--host` and `--port`, where the line does not set them.
    pub defaults: BTreeMap<String, String>,
    /// Whether the line names a download, and the build cannot download over HTTPS.
    pub lacks_tls: bool,
}
