//! Builds side by side on the user's own work.

mod contender;
mod gate;
mod speed;

pub use contender::{Contender, GATE, Job};
pub use gate::Gate;
pub use speed::seconds;

use crate::cause::Cause;
use crate::checks::Fault;
use crate::checks::model::{Reading, Speed};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::progress::Progress;

/// Each contender's median speed and its spread, from `rounds` turns.
pub fn race(contenders: &[&Contender], job: &Job, rounds: usize, progress: &dyn Progress) -> Result<Vec<(Speed, f64)>> {
    let mut turns = vec![Vec::new(); contenders.len()];
    for (index, contender) in contenders.iter().enumerate().cycle().take(rounds * contenders.len()) {
        let failed =
            |cause, why: &str| Error::failed(cause, format!("{} fails on {}: {why}", job.name, contender.name));
        match contender.sit(job, Reading::None, progress)? {
            Ok(sitting) if sitting.is_off_gpu => {
                return Err(failed(Cause::SILENT_CPU_FALLBACK, "no weights are on the GPU").hint(Hint::FreeGpu));
            }
            Ok(sitting) => turns[index].push(sitting.speeds),
            Err(check) if check.fault > Some(Fault::Build) => return Err(gate::undecided(job, &check)),
            Err(check) => return Err(failed(check.cause.unwrap_or(Cause::UNKNOWN), &check.detail)),
        }
    }
    let untimed = || Error::failed(Cause::UNKNOWN, format!("the server tells no timings for {}", job.name));
    turns.iter().map(|turns| speed::summary(turns).ok_or_else(untimed)).collect()
}
