//! The user's choices, as records and `state.json` hold them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::each;
use crate::domain::choices::{self as domain, Provider, SourceChoice};
use crate::domain::proof::Proof;
use crate::gfx::{Backend, Gfx};
use crate::host::GpuChoice;
use crate::publisher::{Row, Tag, WheelRow};

#[derive(Serialize, Deserialize)]
pub struct Choices {
    backend: Option<Backend>,
    from: Option<Provider>,
    tag: Option<Tag>,
    gfx: Vec<Gfx>,
    gpus: Vec<GpuChoice>,
    require: Vec<String>,
    proof: Proof,
    source: SourceChoice,
    cmake_args: Vec<String>,
    jobs: Option<usize>,
    mirror: Option<String>,
    locked: Option<Vec<Row>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    locked_wheels: Vec<WheelRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_file: Option<PathBuf>,
}

impl From<domain::Choices> for Choices {
    fn from(choices: domain::Choices) -> Self {
        let choices = choices.without_secrets();
        Self {
            backend: choices.backend,
            from: choices.from,
            tag: choices.tag,
            gfx: choices.gfx,
            gpus: choices.gpus,
            require: choices.require,
            proof: choices.proof,
            source: choices.source,
            cmake_args: choices.cmake_args,
            jobs: choices.jobs,
            mirror: choices.mirror,
            locked: choices.locked.map(each),
            locked_wheels: each(choices.locked_wheels),
            lock_file: choices.lock_file,
        }
    }
}

impl From<Choices> for domain::Choices {
    fn from(stored: Choices) -> Self {
        Self {
            backend: stored.backend,
            from: stored.from,
            tag: stored.tag,
            gfx: stored.gfx,
            gpus: stored.gpus,
            require: stored.require,
            proof: stored.proof,
            source: stored.source,
            cmake_args: stored.cmake_args,
            jobs: stored.jobs,
            mirror: stored.mirror,
            locked: stored.locked.map(each),
            locked_wheels: each(stored.locked_wheels),
            lock_file: stored.lock_file,
        }
    }
}
