//! The document of `tune`.

use serde::Serialize;

use crate::error::Cause;
use crate::gfx::Backend;
use crate::ops::tune::Row;
use crate::ops::tune::tweaks;
use crate::publisher::Tag;
use crate::ui::{Wording, evidence};

#[derive(Serialize)]
pub struct Tuned {
    pub results: Vec<Contender>,
    pub best: Contender,
    pub changed: bool,
}

#[derive(Serialize)]
pub struct Contender {
    build: Build,
    /// The flags, and the variables as `NAME=VALUE`, in which it differs from the workload's line.
    args: Vec<String>,
    speedup: Option<f64>,
    cause: Option<Cause>,
    detail: Option<String>,
}

#[derive(Serialize)]
struct Build {
    publisher: String,
    tag: Option<Tag>,
    backend: Backend,
}

impl From<&Row> for Contender {
    fn from(row: &Row) -> Self {
        Self {
            build: Build {
                publisher: row.build.publisher.clone(),
                tag: row.build.tag.clone(),
                backend: row.build.backend,
            },
            args: tweaks::words(&row.tweaks),
            speedup: row.speedup,
            cause: row.loss.as_ref().map(|why| why.cause.clone()),
            detail: row.loss.as_ref().map(|why| evidence::about(None, &why.evidence, Wording::Full)),
        }
    }
}
