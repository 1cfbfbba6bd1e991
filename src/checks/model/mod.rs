//! The `model` check: the user's own model and flags load on the GPU, cross a micro-batch and agree with the CPU.

mod arbiter;
mod distributions;
mod sitting;

pub use sitting::{Pace, Reading, Sat, Sitting, Speed, Subject, lack_of_mtp};

use std::ffi::OsString;
use std::time::Duration;

use super::{Check, Name, Status};
use crate::cause::Cause;
use crate::error::Result;
use crate::gfx::Backend;
use crate::host::Sysroot;
use crate::{llama, text};

/// One run, to see that it generates.
pub const BRIEFLY: Pace = Pace { prompt: 32, generated: 16, runs: 1, least: Duration::ZERO, is_loose: false };

/// `name` is what to call the model in the row.
pub fn check(subject: &Subject, name: &str, arguments: &[OsString], root: &Sysroot) -> Result<Check> {
    let check = match subject.sit(arguments, Reading::Fresh, Some(BRIEFLY))? {
        Ok(sitting) => against_cpu(subject, arguments, &sitting, root)?,
        Err(check) => Check { detail: format!("failed: {}", check.detail), ..*check },
    };
    Ok(Check { detail: format!("{name} {}", check.detail), ..check })
}

pub fn against_cpu(subject: &Subject, arguments: &[OsString], sitting: &Sitting, root: &Sysroot) -> Result<Check> {
    let generated = format!("generated `{}`", text::excerpt(&sitting.generated.chars().take(60).collect::<String>()));
    if sitting.is_off_gpu {
        return Ok(Check::failed(Name::Model, Cause::SILENT_CPU_FALLBACK, "generated, but with no weights on the GPU"));
    }
    if subject.backend == Backend::Cpu || llama::asks_for_no_gpu(arguments) {
        return Ok(Check::ok(Name::Model, format!("{generated} on the CPU")));
    }
    let distance = subject
        .arbitrate(arguments, sitting, root)?
        .and_then(|on_cpu| sitting.distributions.distance(&on_cpu).ok_or("this build tells no probabilities".into()));
    let is_one_batch = sitting.distributions.tokens.len() <= sitting::micro_batch(arguments) + distributions::POSITIONS;
    let limit = if is_one_batch { "; its context is too short to cross a micro-batch" } else { "" };
    let looks_corrupt = sitting.generated.len() >= BRIEFLY.generated
        && sitting.generated.bytes().all(|byte| byte.is_ascii_punctuation() || byte == b'G');
    Ok(match distance {
        Ok(distance) if distance.is_near() => {
            Check::ok(Name::Model, format!("{generated}, and lies {distance} from the CPU{limit}"))
        }
        Ok(distance) => Check::failed(
            Name::Model,
            Cause::GARBAGE_OUTPUT,
            format!("comes out wrong, {distance} from this build's CPU; it {generated}"),
        ),
        Err(why) if looks_corrupt => {
            Check::new(Name::Model, Status::Warning, format!("{generated}, which looks corrupt; {why}"))
                .because(Cause::GARBAGE_OUTPUT)
        }
        Err(why) => {
            Check::new(Name::Model, Status::Unknown, format!("{generated}, but whether rightly is unknown, as {why}"))
        }
    })
}
