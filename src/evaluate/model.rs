//! The `model` check of `verify`: the user's own model answers on the GPU as it does on the same build's CPU.

use super::gate::{AsItIs, Stop, Trial};
use crate::checks::{Check, Fault, Name, Status};
use crate::domain::evidence::{Evidence, NoCpu};
use crate::domain::workload::Workload;
use crate::error::{Cause, Result};
use crate::trial::subject::{Effort, Purpose, Request, Subject};

pub fn check(subject: &dyn Subject, workload: &Workload) -> Result<Check> {
    let trial = Trial { machine: &AsItIs, workload, subject };
    let row = |status, evidence| Check::of_workload(Name::Model, status, Some(workload.name.clone()), evidence);
    let tried = trial.known_interface().and_then(|_| trial.explore(Request::new(Purpose::Baseline, Effort::ONCE)));
    let is_unknown = |one: &Evidence| matches!(one, Evidence::NoCpu { why } if *why != NoCpu::SameDevice);
    Ok(match tried.and_then(|(run, _)| trial.against_cpu(&run).map(|evidence| [evidence, run.fatal].concat())) {
        Ok(evidence) if evidence.iter().any(|one| matches!(one, Evidence::Failed { .. })) => {
            row(Status::Warning, evidence)
        }
        Ok(evidence) => row(if evidence.iter().any(is_unknown) { Status::Unknown } else { Status::Ok }, evidence),
        // For the user's own question, "it hangs" or "the file is broken" is an answer.
        Err(Stop::Undecided(why))
            if [Cause::OUT_OF_VRAM, Cause::RESOURCE_LIMIT, Cause::PROBE_TIMEOUT].contains(&why.cause) =>
        {
            Check { fault: Some(Fault::Ours), ..row(Status::Unknown, why.evidence).because(why.cause) }
        }
        Err(Stop::Held(why) | Stop::Undecided(why)) => row(Status::Failed, why.evidence).because(why.cause),
        Err(Stop::Error(error)) => return Err(error),
    })
}
