//! Builds take turns on one workload, to be timed side by side.

use super::gate::{Flow, Machine, Stop, Trial};
use crate::domain::baseline::Speeds;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::trial::speed;
use crate::trial::subject::{Effort, Purpose, Request, Subject};

/// Each build's median speeds and their spread, from `rounds` turns.
pub fn race(
    machine: &dyn Machine,
    builds: &[&dyn Subject],
    workload: &Workload,
    effort: Effort,
    rounds: usize,
) -> Flow<Vec<(Speeds, f64)>> {
    let mut request = Request::new(Purpose::Timing, effort);
    let mut turns = vec![Vec::new(); builds.len()];
    for (index, &subject) in builds.iter().enumerate().cycle().take(rounds * builds.len()) {
        let (run, _) = Trial { machine, workload, subject }.explore(request.clone())?;
        if run.turn.runs.is_empty() {
            let question = *run.answers.keys().next().unwrap_or(&crate::domain::answers::Question::Text);
            return Err(Stop::Held(Objection::new(
                Cause::MISSING_FEATURE,
                [Evidence::Unanswered { question, detail: None }],
            )));
        }
        // The first turn settles what is timed for all that follow.
        request.sizes.get_or_insert(run.sizes);
        request.questions.get_or_insert_with(|| run.answers.keys().copied().collect());
        turns[index].push(run.turn);
    }
    Ok(turns.iter().map(|turns| speed::summary(turns)).collect())
}
