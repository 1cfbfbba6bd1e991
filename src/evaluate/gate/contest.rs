//! Times builds and settings against each other in paired trials, for `tune`, `install --fastest` and `bench`.

use std::time::Duration;

use super::baseline::{self, run_alone};
use super::contender::{Contender, Doubt, NotPassed, Tried};
use super::differences;
use super::pairs::PairedTrial;
use super::rule::Terms;
use crate::domain::baseline::Baseline;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::job::Times;
use crate::domain::question::Question;
use crate::domain::script::{Job, Script};
use crate::error::Cause;
use crate::freshness;
use crate::trial::subject::{Purpose, Request};
use crate::trial::timings::Timings;

/// A gain of a few percent has to show, so each speed is timed for longer than in an update.
const TIMING: Duration = Duration::from_millis(1500);

/// The result of a contender's trial against the best so far.
pub struct Challenge {
    /// The measured times. This is `None` if the contender failed or gave other answers.
    pub times: Option<Times>,
    /// The winner's baseline, or why the contender lost.
    pub outcome: Result<Baseline, Objection>,
}

/// Returns the answers that contenders must give. The workload's own baseline is used if it is of the same backend.
pub fn baseline_of(best: Contender) -> Tried<Baseline> {
    let backend = best.build.build().backend;
    if best.workload.reference().is_some_and(|reference| reference.build.backend == backend)
        && let Some(baseline) = freshness::baseline(best.workload)
    {
        return Ok(baseline.clone());
    }
    Ok(baseline::measure(best, None)?.baseline)
}

/// The contender wins if it gives the same answers, answers every question, keeps the context and is faster.
/// It is an error only if `best` cannot be run.
pub fn challenge(best: Contender, baseline: &Baseline, contender: Contender, job: Job) -> Tried<Challenge> {
    let interface = contender.build.interface(contender.workload)?;
    let refusals = differences::of_interface(&best.build.interface(best.workload)?, &interface);
    if let Some(refusal) = refusals.into_iter().next() {
        return Ok(Challenge { times: None, outcome: Err(refusal) });
    }
    let mut request = Request { timing: TIMING, ..Request::for_baseline(baseline) };
    request.script.timed = Some(job);
    if let Some(questions) = &mut request.questions {
        // A contender may draft where the best so far does not.
        questions.insert(Question::Drafting);
    }
    let terms = Terms {
        baseline: Some(baseline),
        is_other_backend: contender.build.build().backend != best.build.build().backend,
        // No contender needs the benefit of the doubt, since the owner keeps what works.
        has_failed_before: true,
        job: Some(job),
        ..Terms::for_speed_alone(1.0)
    };
    let mut trial = PairedTrial::new(contender, Some(best), terms);
    let outcome = match trial.run(&request) {
        Ok(passed) => Ok(Baseline {
            noise: baseline.noise,
            left_out: baseline.left_out.clone(),
            ..passed.run.to_baseline(baseline.inputs)
        }),
        Err(NotPassed::Held(why) | NotPassed::Undecided(Doubt::FailedOnce | Doubt::Unclear, why)) => Err(why),
        Err(NotPassed::Undecided(_, why))
            if trial.first_of_reference().is_some() && !why.evidence.contains(&Evidence::OfReference) =>
        {
            Err(why)
        }
        Err(other) => return Err(other),
    };
    let was_timed = outcome.as_ref().err().is_none_or(|why| why.cause == Cause::SLOWER);
    let times = if was_timed { Times::median(&trial.runs().times(job)) } else { None };
    Ok(Challenge { times, outcome })
}

/// Times each build, and does not compare answers. Every build after the first runs in pairs with the first.
pub fn time(contenders: &[Contender], job: Job) -> Tried<Vec<Timings>> {
    let mut request = Request {
        script: Script { timed: Some(job), ..Script::default() },
        timing: TIMING,
        ..Request::new(Purpose::Timing)
    };
    let Some((&first, others)) = contenders.split_first() else { return Ok(Vec::new()) };
    // This run shows which questions the model has, and warms what the system caches.
    let (run, _) = run_alone(first, &mut request)?;
    if run.timings.speeds().is_empty() {
        let question = *run.answers.keys().next().unwrap_or(&Question::Text);
        return Err(NotPassed::Held(Objection::new(
            Cause::MISSING_FEATURE,
            [Evidence::Unanswered { question, detail: None }],
        )));
    }
    request.script = run.script;
    let mut timings = vec![if others.is_empty() { run.timings } else { Timings::default() }];
    for &other in others {
        let mut terms = Terms::for_speed_alone(1.0);
        terms.waivers.accepted = Cause::HOLDS.into();
        let mut trial = PairedTrial::new(other, Some(first), terms);
        trial.run(&request)?;
        let mut own = Timings::default();
        for (theirs, run) in trial.runs().finished() {
            timings[0].0.extend(theirs.timings.0.clone());
            own.0.extend(run.timings.0.clone());
        }
        timings.push(own);
    }
    Ok(timings)
}
