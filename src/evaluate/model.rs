//! The `model` check of `verify`, which passes if the user's model answers on the GPU as it does on the same build's
//! CPU.

use super::gate::{Contender, NotPassed, WithoutStoppingServices, baseline};
use crate::checks::{Check, Fault, Name, Status};
use crate::domain::evidence::{Evidence, NoCpu};
use crate::domain::workload::Workload;
use crate::error::Result;
use crate::trial::subject::Subject;

pub fn check(build: &dyn Subject, workload: &Workload) -> Result<Check> {
    let row = |status, evidence| Check::of_workload(Name::Model, status, Some(workload.name.clone()), evidence);
    match baseline::take(Contender { machine: &WithoutStoppingServices, workload, build }) {
        Ok((_, evidence)) => {
            let status = evidence.iter().map(status_of).max().unwrap_or(Status::Ok);
            Ok(row(status, evidence))
        }
        // The user asked about this very model, so a broken file is a failure and not a doubt.
        Err(NotPassed::Undecided(_, why)) if !why.is_about_files() => {
            Ok(Check { fault: Some(Fault::Ours), ..row(Status::Unknown, why.evidence).because(why.cause) })
        }
        Err(NotPassed::Held(why) | NotPassed::Undecided(_, why)) => {
            Ok(row(Status::Failed, why.evidence).because(why.cause))
        }
        Err(NotPassed::Error(error)) => Err(error),
    }
}

fn status_of(evidence: &Evidence) -> Status {
    match evidence {
        Evidence::Failed { .. } => Status::Warning,
        Evidence::NoCpu { why } if *why != NoCpu::SameDevice => Status::Unknown,
        _ => Status::Ok,
    }
}
