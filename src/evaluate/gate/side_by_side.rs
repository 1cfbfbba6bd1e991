//! Times several builds on one workload. They take turns, so that a busy moment is not one build's alone.

use super::baseline::run_alone;
use super::contender::{Contender, Machine, NotPassed, Tried};
use crate::domain::answers::Question;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::script::{Job, Script};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::trial::subject::{Purpose, Request, Subject};
use crate::trial::timings::Timings;

/// Returns all the timed requests of each build.
pub fn time(machine: &dyn Machine, builds: &[&dyn Subject], workload: &Workload, job: Job) -> Tried<Vec<Timings>> {
    let script = Script { timed: Some(job), ..Script::default() };
    let mut request = Request { script, ..Request::new(Purpose::Timing) };
    let mut timings = vec![Timings::default(); builds.len()];
    for _ in 0..builds.len().min(2) {
        for (&build, own) in builds.iter().zip(&mut timings) {
            let (run, _) = run_alone(Contender { machine, workload, build }, &mut request)?;
            if run.timings.speeds().is_empty() {
                let question = *run.answers.keys().next().unwrap_or(&Question::Text);
                let untimed = Evidence::Unanswered { question, detail: None };
                return Err(NotPassed::Held(Objection::new(Cause::MISSING_FEATURE, [untimed])));
            }
            // The first run settles what is timed for all that follow.
            request.script = run.script;
            own.0.extend(run.timings.0);
        }
    }
    Ok(timings)
}
