//! The rule of the paired trial. The reference runs and then the candidate does, and the candidate is blamed only for
//! what the reference does better in the same run.
//!
//! - If the reference fails, differs from its baseline, has lost half of its GPU offload or is far slower than usual,
//!   there is no verdict.
//! - Other answers hold the candidate back at once, unless the CPU shows that the reference was wrong.
//! - A failure takes up to three pairs. Twice holds the candidate back, counting earlier nights, and once is undecided.
//! - A speed below the allowance takes three pairs. Slower in all holds it back, in two is undecided, and in one passes.
//! - Otherwise the candidate passes after one pair.
//!
//! In a contest the candidate must also keep all the context, and be faster by the rule in `domain/job.rs`.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::contender::Doubt;
use super::differences;
use crate::domain::answers::{Answer, Limits};
use crate::domain::baseline::Baseline;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::job::{self, Contest, Times};
use crate::domain::question::Question;
use crate::domain::script::Job;
use crate::domain::speed::{self, Metric, Speeds};
use crate::domain::waivers::Waivers;
use crate::error::Cause;
use crate::trial::subject::{RunResult, ServerRun};

const MOST_PAIRS: usize = 3;
/// A reference below this share of its usual speed shows that the machine is too busy to time anything.
const LEAST_OF_USUAL_SPEED: f64 = 0.6;

/// The terms that the candidate has to meet.
#[derive(Clone)]
pub struct Terms<'a> {
    /// This is `None` if only speeds are compared.
    pub baseline: Option<&'a Baseline>,
    /// The reference's usual speeds on this host, if it has any.
    pub usual: Speeds,
    /// The share of its speed that the candidate may lose.
    pub allowance: f64,
    pub is_other_backend: bool,
    pub has_failed_before: bool,
    pub waivers: Waivers,
    /// Whether other answers have been looked into, and found right or accepted.
    pub may_differ: bool,
    /// The job that the candidate must do faster. It is set only in a contest.
    pub job: Option<Job>,
}

/// The runs so far. The reference has as many as the candidate, or one more.
#[derive(Default)]
pub struct Runs {
    pub reference: Vec<RunResult>,
    pub candidate: Vec<RunResult>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    RunReference(PairPurpose),
    /// The candidate gets the questions that the reference has just had.
    RunCandidate,
    AskCpu(Objection),
    /// The candidate passes. It may have objections against it that were waived.
    Pass(Vec<Objection>),
    Hold(Objection),
    Undecided(Doubt, Objection),
}

/// The purpose of a pair of runs.
#[derive(Debug, PartialEq)]
pub enum PairPurpose {
    First,
    /// All the questions are asked again, to see whether this failure returns.
    Failure(Objection),
    /// These questions are only timed, to see whether this loss returns.
    Timing(BTreeSet<Question>, Objection),
}

pub fn next_step(runs: &Runs, terms: &Terms) -> Step {
    if let Some(reference) = runs.reference.get(runs.candidate.len()) {
        let Some(problem) = problem_of_reference(reference, terms) else { return Step::RunCandidate };
        let (doubt, why) = without_more_runs(runs, terms, problem);
        return Step::Undecided(doubt, why);
    }
    if runs.candidate.is_empty() {
        return Step::RunReference(PairPurpose::First);
    }

    if !terms.may_differ
        && let Some(difference) = runs.finished().find_map(|(theirs, own)| terms.changed_answers(theirs, own))
    {
        return Step::AskCpu(difference);
    }

    let (waived, failures): (Vec<_>, Vec<_>) =
        runs.failures().into_iter().partition(|why| terms.waivers.lets_pass(why));
    let is_last_pair = runs.candidate.len() >= MOST_PAIRS;
    if let Some(failure) = failures.into_iter().next() {
        return if runs.failed_pairs(&terms.waivers) + usize::from(terms.has_failed_before) >= 2 {
            Step::Hold(failure)
        } else if is_last_pair {
            Step::Undecided(Doubt::FailedOnce, failure.and(Evidence::OnlyOnce))
        } else {
            Step::RunReference(PairPurpose::Failure(failure))
        };
    }

    if let Some(job) = terms.job {
        return step_of_contest(runs, job);
    }
    let losses = runs.losses(terms.allowance);
    let most_often = losses.iter().map(|(_, pairs)| *pairs).max().unwrap_or(0);
    let worst = losses.iter().filter(|(_, pairs)| *pairs == most_often);
    let slower = Objection::new(Cause::SLOWER, worst.filter_map(|(metric, _)| runs.timing(*metric)));
    match most_often {
        0 => Step::Pass(waived),
        _ if terms.waivers.lets_pass(&slower) => Step::Pass([waived, vec![slower]].concat()),
        _ if !is_last_pair => Step::RunReference(PairPurpose::Timing(
            losses.iter().map(|(metric, _)| metric.question()).collect(),
            slower,
        )),
        1 => Step::Pass(waived),
        2 => Step::Undecided(Doubt::Unclear, slower.and(Evidence::Noisy)),
        _ => Step::Hold(slower),
    }
}

fn step_of_contest(runs: &Runs, job: Job) -> Step {
    if let Some(lost) =
        runs.finished().find_map(|(theirs, own)| differences::less_context(theirs.footprint, own.footprint))
    {
        return Step::Hold(Objection::new(Cause::NEEDS_MORE_MEMORY, [lost]));
    }
    let metrics = [Metric::Prompt, Metric::Generation, Metric::Embedding, Metric::Reranking];
    let timed: Vec<_> = metrics.into_iter().filter_map(|metric| Some((metric, runs.timing(metric)?))).collect();
    let slower = Objection::new(Cause::SLOWER, timed.iter().map(|(_, timing)| timing.clone()));
    match job::decide(&runs.times(job)) {
        Contest::Won => Step::Pass(Vec::new()),
        Contest::Lost => Step::Hold(slower),
        Contest::NeedsAnotherPair => {
            let questions = timed.iter().map(|(metric, _)| metric.question()).collect();
            Step::RunReference(PairPurpose::Timing(questions, slower))
        }
    }
}

/// Returns the doubt that is left when `problem` ends a trial early.
pub fn without_more_runs(runs: &Runs, terms: &Terms, problem: Objection) -> (Doubt, Objection) {
    match runs.failures().into_iter().find(|why| !terms.waivers.lets_pass(why)) {
        Some(failure) => (Doubt::FailedOnce, failure.and(Evidence::OnlyOnce)),
        None if runs.candidate.is_empty() => (Doubt::Untried, problem),
        None => (Doubt::Unclear, problem),
    }
}

fn problem_of_reference(result: &RunResult, terms: &Terms) -> Option<Objection> {
    let run = match result {
        Ok(run) => run,
        Err(failure) => return Some(failure.objection().and(Evidence::OfReference)),
    };
    if let Some(difference) = terms.baseline.and_then(|baseline| differences::from_baseline(baseline, run)) {
        return Some(difference.and(Evidence::OfReference));
    }
    let speeds = run.timings.speeds();
    let ratios = speed::ratios(&speeds, &terms.usual);
    if speed::mean_ratio(&ratios)? >= LEAST_OF_USUAL_SPEED {
        return None;
    }
    let (&metric, _) = ratios.iter().min_by(|one, other| one.1.total_cmp(other.1))?;
    let slow = Evidence::ReferenceSlow { metric, usual: terms.usual[&metric], now: speeds[&metric] };
    Some(Objection::new(Cause::SLOWER, [slow]))
}

impl Terms<'_> {
    pub fn for_speed_alone(allowance: f64) -> Self {
        Self {
            baseline: None,
            usual: Speeds::new(),
            allowance,
            is_other_backend: false,
            has_failed_before: false,
            waivers: Waivers::default(),
            may_differ: false,
            job: None,
        }
    }

    pub fn limits(&self, theirs: &ServerRun, own: &ServerRun) -> Limits {
        Limits {
            noise: self.baseline.map(|baseline| baseline.noise).unwrap_or_default(),
            is_across_devices: self.is_other_backend || differences::has_other_offload(theirs.footprint, own.footprint),
        }
    }

    fn changed_answers(&self, theirs: &ServerRun, own: &ServerRun) -> Option<Objection> {
        let mut expected = theirs.answers.clone();
        if self.job.is_some() {
            // Without drafts a model keeps to its likeliest tokens.
            expected.entry(Question::Drafting).or_insert(Answer::UnlikelyTokens(0));
        }
        differences::changed_answers(&own.answers, &expected, self.limits(theirs, own))
    }
}

impl Runs {
    /// Returns the pairs in which both builds finished, each as the reference's run and the candidate's.
    pub fn finished(&self) -> impl Iterator<Item = (&ServerRun, &ServerRun)> {
        self.reference.iter().zip(&self.candidate).filter_map(|pair| match pair {
            (Ok(theirs), Ok(own)) => Some((&**theirs, &**own)),
            _ => None,
        })
    }

    /// Returns both builds' speeds from the pair with the median ratio, so that the figures shown were measured side by
    /// side.
    pub fn timing(&self, metric: Metric) -> Option<Evidence> {
        let mut pairs = Vec::new();
        for (theirs, own) in self.finished() {
            if let (Some(baseline), Some(now)) =
                (theirs.timings.speeds().get(&metric), own.timings.speeds().get(&metric))
            {
                pairs.push((*baseline, *now));
            }
        }
        pairs.sort_by(|one, other| (one.1 / one.0).total_cmp(&(other.1 / other.0)));
        let &(baseline, now) = pairs.get(pairs.len() / 2)?;
        Some(Evidence::Speed { metric, baseline, now })
    }

    pub fn times(&self, job: Job) -> Vec<Times> {
        let times = self.finished().map(|(theirs, own)| Times {
            best: job::seconds(job, &theirs.timings.speeds()),
            contender: job::seconds(job, &own.timings.speeds()),
        });
        times.collect()
    }

    /// Returns the candidate's speeds divided by the reference's, for each pair.
    pub fn ratios(&self) -> Vec<Speeds> {
        self.finished().map(|(theirs, own)| speed::ratios(&own.timings.speeds(), &theirs.timings.speeds())).collect()
    }

    /// Returns each metric that fell by more than the allowance, with the number of pairs in which it did.
    fn losses(&self, allowance: f64) -> Vec<(Metric, usize)> {
        let mut losses = std::collections::BTreeMap::new();
        for (metric, ratio) in self.ratios().into_iter().flatten() {
            if metric.is_loss(ratio, allowance) {
                *losses.entry(metric).or_default() += 1;
            }
        }
        losses.into_iter().collect()
    }

    fn failures_by_pair(&self) -> impl Iterator<Item = Vec<Objection>> {
        let pairs = self.reference.iter().zip(&self.candidate);
        pairs.map(|(theirs, own)| theirs.as_ref().map(|theirs| differences::failures(theirs, own)).unwrap_or_default())
    }

    /// Returns the first failure of each cause.
    fn failures(&self) -> Vec<Objection> {
        self.failures_by_pair().flatten().unique_by(|failure| failure.cause.to_string()).collect()
    }

    fn failed_pairs(&self, waivers: &Waivers) -> usize {
        self.failures_by_pair().filter(|failures| failures.iter().any(|why| !waivers.lets_pass(why))).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::Fault;
    use crate::domain::baseline::{Footprint, Inputs};
    use crate::domain::reading::{Distribution, Reading};
    use crate::trial::subject::RunFailure;

    /// A run is its speed as a number, or a word for what went wrong at the usual speed of 100.
    fn run(word: &str) -> RunResult {
        if word == "crash" {
            return Err(RunFailure {
                cause: Cause::INFERENCE_CRASH,
                fault: Fault::Build,
                detail: String::new(),
                question: None,
            });
        }
        let singly = vec![Distribution([(u32::from(word == "wrong"), 1.0)].into())];
        let mut run = ServerRun {
            answers: [(Question::Text, Answer::Reading(Reading { singly, batched: Vec::new() }))].into(),
            footprint: Footprint {
                context: if word == "small" { 4096 } else { 8192 },
                gpu_weights_mib: if word == "crowded" { 40.0 } else { 100.0 },
                gpu_memory_mib: 100.0,
            },
            ..ServerRun::default()
        };
        run.timings.add([(Metric::Generation, word.parse().unwrap_or(100.0))].into());
        Ok(run.into())
    }

    /// Gives the rule the runs of `story` for as long as it asks for them, and says how it ends.
    fn ending(story: &str, change: impl FnOnce(&mut Terms)) -> String {
        let sound = run("100").unwrap();
        let nothing = crate::digest::Sha256::of("");
        let baseline = sound.to_baseline(Inputs { stamp: nothing, content: nothing });
        let mut terms =
            Terms { baseline: Some(&baseline), usual: sound.timings.speeds(), ..Terms::for_speed_alone(0.15) };
        change(&mut terms);
        let mut words = story.split([' ', ',']).filter(|word| !word.is_empty());
        let mut runs = Runs::default();
        let ending = loop {
            match next_step(&runs, &terms) {
                Step::RunReference(_) => runs.reference.push(run(words.next().unwrap())),
                Step::RunCandidate => runs.candidate.push(run(words.next().unwrap())),
                Step::AskCpu(_) => break "ask the CPU".into(),
                Step::Pass(waived) => break format!("pass {}", crate::text::list(waived.iter().map(|why| &why.cause))),
                Step::Hold(why) => break format!("hold {}", why.cause),
                Step::Undecided(doubt, why) => break format!("{doubt:?} {}", why.cause),
            }
        };
        assert_eq!(words.next(), None, "{story} has runs to spare");
        ending.trim().into()
    }

    #[test]
    fn each_story_ends_as_the_rule_says() {
        for (story, expected) in [
            ("100 86", "pass"),
            ("65 60", "pass"),
            ("130 100, 100 100, 100 100", "pass"),
            ("100 80, 100 100, 100 80", "Unclear slower"),
            ("100 80, 70 55, 100 84", "hold slower"),
            ("100 wrong", "ask the CPU"),
            ("100 crash, 100 wrong", "ask the CPU"),
            ("100 crash, 100 crash", "hold inference-crash"),
            ("100 crash, 100 100, 100 small", "hold inference-crash"),
            ("100 crash, 100 100, 100 100", "FailedOnce inference-crash"),
            ("100 crash, crash", "FailedOnce inference-crash"),
            ("100 small, 100 small", "hold needs-more-memory"),
            ("small small", "pass"),
            ("crash", "Untried inference-crash"),
            ("wrong", "Untried output-changed"),
            ("crowded", "Untried out-of-vram"),
            ("59", "Untried slower"),
            ("100 80, 59", "Unclear slower"),
        ] {
            assert_eq!(ending(story, |_| {}), expected, "{story}");
        }
    }

    #[test]
    fn a_failure_of_an_earlier_night_counts_only_with_another() {
        assert_eq!(ending("100 crash", |terms| terms.has_failed_before = true), "hold inference-crash");
        assert_eq!(ending("100 100", |terms| terms.has_failed_before = true), "pass");
    }

    #[test]
    fn a_contender_must_be_faster_in_every_run_and_clearly_so_in_the_median_pair() {
        for (story, expected) in [
            ("100 106, 100 103, 101 108, 100 107", "pass"),
            ("100 130, 90 130, 100 130, 100 101, 100 130, 100 130", "pass"),
            ("100 130, 70 90", "hold slower"),
            ("100 130, 100 140, 100 130, 100 130, 100 130, 100 99", "hold slower"),
            ("100 100", "hold slower"),
            ("100 130, 100 99", "hold slower"),
            ("100 104, 100 104", "hold slower"),
            ("100 130, 100 104, 100 104, 100 104", "hold slower"),
        ] {
            assert_eq!(ending(story, |terms| terms.job = Some(job::USUAL_JOB)), expected, "{story}");
        }
    }

    #[test]
    fn accepting_one_loss_waives_no_other() {
        let accept = |cause: Cause| |terms: &mut Terms| terms.waivers.accepted.push(cause);
        assert_eq!(ending("100 50", accept(Cause::SLOWER)), "pass slower");
        assert_eq!(ending("100 small", accept(Cause::NEEDS_MORE_MEMORY)), "pass needs-more-memory");
        assert_eq!(ending("100 small, 100 small", accept(Cause::SLOWER)), "hold needs-more-memory");
        assert_eq!(ending("100 wrong", accept(Cause::OUTPUT_CHANGED)), "ask the CPU");
    }
}
