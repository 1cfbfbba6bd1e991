//! The user's choices, as records and `state.json` hold them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Backend, Proof, each};
use crate::container::Reference;
use crate::digest::Sha256;
use crate::domain::choices::{self as domain, SourceChoice};
use crate::gfx::Gfx;
use crate::host::GpuChoice;
use crate::publisher::{Row, Tag, WheelRow};

#[derive(Serialize, Deserialize)]
pub struct Choices {
    backend: Option<Backend>,
    from: Option<Provider>,
    tag: Option<Tag>,
    gfx: Vec<Gfx>,
    gpus: Vec<Gpu>,
    require: Vec<String>,
    proof: Proof,
    source: Source,
    cmake_args: Vec<String>,
    jobs: Option<usize>,
    mirror: Option<String>,
    locked: Option<Vec<Row>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    locked_wheels: Vec<WheelRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_file: Option<std::path::PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    Publisher(String),
    Path(PathBuf),
    /// From version 2 on.
    Address(String, Sha256),
    /// From version 5 on.
    Image(Reference),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Fallback,
    Never,
    Release,
    Path(PathBuf),
    Git { url: String, reference: Option<String> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gpu {
    All,
    Index(usize),
    Target(Gfx),
    Pci(String),
}

impl From<domain::Choices> for Choices {
    fn from(choices: domain::Choices) -> Self {
        let choices = choices.without_secrets();
        Self {
            backend: choices.backend.map(Into::into),
            from: choices.from.map(|from| match from {
                domain::Provider::Publisher(name) => Provider::Publisher(name),
                domain::Provider::Path(path) => Provider::Path(path),
                domain::Provider::Address(url, sha256) => Provider::Address(url, sha256),
                domain::Provider::Image(reference) => Provider::Image(reference),
            }),
            tag: choices.tag,
            gfx: choices.gfx,
            gpus: each(choices.gpus),
            require: choices.require,
            proof: choices.proof.into(),
            source: match choices.source {
                SourceChoice::Fallback => Source::Fallback,
                SourceChoice::Never => Source::Never,
                SourceChoice::Release => Source::Release,
                SourceChoice::Path(path) => Source::Path(path),
                SourceChoice::Git { url, reference } => Source::Git { url, reference },
            },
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
            backend: stored.backend.map(Into::into),
            from: stored.from.map(|from| match from {
                Provider::Publisher(name) => domain::Provider::Publisher(name),
                Provider::Path(path) => domain::Provider::Path(path),
                Provider::Address(url, sha256) => domain::Provider::Address(url, sha256),
                Provider::Image(reference) => domain::Provider::Image(reference),
            }),
            tag: stored.tag,
            gfx: stored.gfx,
            gpus: each(stored.gpus),
            require: stored.require,
            proof: stored.proof.into(),
            source: match stored.source {
                Source::Fallback => SourceChoice::Fallback,
                Source::Never => SourceChoice::Never,
                Source::Release => SourceChoice::Release,
                Source::Path(path) => SourceChoice::Path(path),
                Source::Git { url, reference } => SourceChoice::Git { url, reference },
            },
            cmake_args: stored.cmake_args,
            jobs: stored.jobs,
            mirror: stored.mirror,
            locked: stored.locked.map(each),
            locked_wheels: each(stored.locked_wheels),
            lock_file: stored.lock_file,
        }
    }
}

impl From<GpuChoice> for Gpu {
    fn from(choice: GpuChoice) -> Self {
        match choice {
            GpuChoice::All => Self::All,
            GpuChoice::Index(index) => Self::Index(index),
            GpuChoice::Target(gfx) => Self::Target(gfx),
            GpuChoice::Pci(address) => Self::Pci(address),
        }
    }
}

impl From<Gpu> for GpuChoice {
    fn from(stored: Gpu) -> Self {
        match stored {
            Gpu::All => Self::All,
            Gpu::Index(index) => Self::Index(index),
            Gpu::Target(gfx) => Self::Target(gfx),
            Gpu::Pci(address) => Self::Pci(address),
        }
    }
}
