//! Checks and tries a build that is a container image.
//!
//! gfxup mounts itself into a container of the image, and gives that copy one job. The copy runs the same checks and
//! trials as for a folder, and sends back what they found. Every verdict is still reached outside.

mod ask;
mod jobs;
mod obtain;
mod relay;
mod subject;
mod worker;

pub use jobs::TASK;
pub use obtain::{Opened, obtain, open};
pub use subject::ImageUnderTest;
pub use worker::work;

use super::Report;
use crate::checks::{Check, Detail, Goal, Name};
use crate::container::{Image, Run};
use crate::environment::VULKAN_MASK;
use crate::error::{Cause, Error, Problem, Result};
use crate::progress::Progress;
use jobs::Job;

/// Runs the checks in the image. The goal's model is left to the caller, since it needs mounts of its own.
pub fn validate(image: &Image, goal: &Goal, progress: &dyn Progress) -> Result<Report> {
    if !goal.rpc.is_empty() {
        return Err(Error::usage(Problem::RpcInImage));
    }
    let start = image.client().image(&image.id.to_string())?.map(|info| info.start_words()).unwrap_or_default();
    let job = Job::Validate {
        goal: goal.clone().into(),
        server: image.server.clone(),
        start,
        vulkan_mask: std::env::var(VULKAN_MASK).ok(),
    };
    ask::ask(&Run::new(image, TASK), &job, progress, None)
}

/// The `checksum` check of a kept image. The engine finds an image by the hash of its content.
pub fn check_presence(image: &Image) -> Result<Check> {
    let engine = image.client().kind;
    if image.exists()? {
        Ok(Check::ok(Name::Checksum, Detail::HasImage { engine: engine.to_string(), id: image.id.short() }))
    } else {
        let detail = Detail::ImageGone { engine: engine.to_string(), id: image.id.short() };
        Ok(Check::failed(Name::Checksum, Cause::MODIFIED_FILES, detail))
    }
}
