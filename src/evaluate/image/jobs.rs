//! The messages between the gfxup outside a container and its copy inside.
//!
//! Both are the same program, so these types have no version. They travel as MessagePack, which can hold the NaN
//! that a faulty kernel computes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::checks::Goal;
use crate::error::{Blame, Cause};
use crate::gfx::Backend;
use crate::trial::build_under_test::{CheckedBuild, StartedLine};
use crate::trial::subject::Request;

/// The word that has the gfxup inside do a job.
pub const TASK: &str = "evaluate";

// These are files in the folder that both share.
pub const JOB_FILE: &str = "job";
pub const SERVER_SOCKET: &str = "server.sock";
pub const CHECK_RESULT_FILE: &str = "check-result";

#[derive(Serialize, Deserialize)]
pub enum Job<'a> {
    /// Finds the server, and answers with `Contents`. `start` is the image's entry point with its default command.
    Describe { start: Vec<String> },
    /// Runs the checks, and answers with a `Report`.
    Validate { goal: Box<Goal<'a>>, server: PathBuf, start: Vec<String>, vulkan_mask: Option<String> },
    /// Answers with the `Interface` that the build has for the line.
    ReadInterface(Box<Trial>),
    /// Starts the server on the line, and answers with a `RunResult`.
    Run { trial: Box<Trial>, request: Box<Request>, has_check: bool },
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub server: PathBuf,
    pub build: CheckedBuild,
    pub started: StartedLine,
}

/// The contents of an image.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    /// `None` if the image has no `llama-server`.
    pub server: Option<PathBuf>,
    pub backends: Vec<Backend>,
    pub is_musl: bool,
    /// The version of the distribution that the image is based on.
    pub system_version: Option<String>,
}

/// One of the things that the gfxup inside prints. The last is an `Answer` or an `Error`.
#[derive(Serialize, Deserialize)]
pub enum Message<T> {
    Started,
    Step(String),
    Working(String),
    Warning(String),
    Detail(String),
    /// The server is ready for the owner's check, which has to run outside.
    RunCheck {
        key: String,
    },
    Answer(T),
    Error {
        blame: Blame,
        cause: Cause,
        message: String,
    },
}
