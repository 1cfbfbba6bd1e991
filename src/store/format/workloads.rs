//! A profile's workloads, and a bisection that is under way. From version 2 on.

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::digest::Sha256;
use crate::label::Label;
use crate::publisher::Tag;

#[derive(Serialize, Deserialize)]
pub struct Workloads {
    pub workloads: Vec<Workload>,
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    name: Label,
    arguments: Vec<String>,
    max_slowdown: u8,
}

/// `key` stands for the question, and each step is a tag, `good`, `bad` or `skipped`, and any cause and detail.
#[derive(Serialize, Deserialize)]
pub struct Bisection {
    pub key: Sha256,
    pub steps: Vec<(Tag, String, Option<Cause>, String)>,
}

impl From<crate::workload::Workload> for Workload {
    fn from(crate::workload::Workload { name, arguments, max_slowdown }: crate::workload::Workload) -> Self {
        Self { name, arguments, max_slowdown }
    }
}

impl From<Workload> for crate::workload::Workload {
    fn from(Workload { name, arguments, max_slowdown }: Workload) -> Self {
        Self { name, arguments, max_slowdown }
    }
}
