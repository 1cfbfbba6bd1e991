//! How a build departs from a baseline, but for its speed. The gravest difference comes first.

use super::trial::{distances, far};
use crate::domain::answers::Question;
use crate::domain::baseline::{Baseline, Footprint, Interface};
use crate::domain::evidence::{Evidence, Objection, Reference};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::trial::subject::{Purpose, Request, RunResult, ServerRun};

/// A build with no more than this share of the context has lost too much.
const LEAST_CONTEXT: f64 = 0.9;
/// Buffers are padded, so their sizes move a little between builds.
const LEAST_WEIGHTS: f64 = 0.98;

/// What `--help` alone shows.
pub fn of_interface(workload: &Workload, now: &Interface) -> Vec<Objection> {
    let Some(before) = workload.baseline.as_ref().map(|baseline| &baseline.interface) else { return Vec::new() };
    let names: Vec<_> = now.unknown.difference(&before.unknown).cloned().collect();
    let gone = (!names.is_empty()).then_some(Evidence::UnknownFlags { names });
    let moved = now.defaults.iter().filter_map(|(flag, now)| {
        let baseline = before.defaults.get(flag).filter(|before| *before != now)?.clone();
        Some(Evidence::DefaultMoved { flag: flag.clone(), baseline, now: now.clone() })
    });
    let found = [Objection::new(Cause::UNKNOWN_FLAG, gone), Objection::new(Cause::DEFAULT_CHANGED, moved)];
    found.into_iter().filter(|one| !one.evidence.is_empty()).map(|one| one.of(workload)).collect()
}

pub fn of_run(baseline: &Baseline, request: &Request, result: &RunResult) -> Vec<Objection> {
    let run = match result {
        Ok(run) => run,
        Err(failure) => return vec![failure.objection()],
    };
    let was_on_gpu = baseline.footprint.gpu_weights_mib > 0.0;
    let is_compared = request.purpose != Purpose::Timing && run.sizes == baseline.sizes;
    let changed =
        if is_compared { far(&distances(&run.answers, &baseline.answers, Reference::Baseline)) } else { Vec::new() };
    let (check, lost): (Vec<_>, Vec<_>) = unanswered(baseline, request, run)
        .partition(|one| matches!(one, Evidence::Unanswered { question: Question::Check, .. }));
    let found = [
        Objection::new(Cause::SILENT_CPU_FALLBACK, (run.is_off_gpu && was_on_gpu).then_some(Evidence::OffGpu)),
        Objection::new(Cause::OUTPUT_CHANGED, changed),
        Objection::new(Cause::NEEDS_MORE_MEMORY, lost_memory(baseline.footprint, run.footprint)),
        Objection::new(Cause::MISSING_FEATURE, lost.into_iter().chain(untimed(baseline, request, run))),
        Objection::new(Cause::CHECK_FAILED, check),
    ];
    found.into_iter().filter(|one| !one.evidence.is_empty()).collect()
}

fn lost_memory(before: Footprint, now: Footprint) -> impl Iterator<Item = Evidence> {
    let has_less_context = now.context < before.context && now.context as f64 <= before.context as f64 * LEAST_CONTEXT;
    let context = has_less_context.then_some(Evidence::Context { baseline: before.context, now: now.context });
    let has_fewer_weights = now.gpu_weights_mib < before.gpu_weights_mib * LEAST_WEIGHTS;
    let weights = Evidence::GpuWeights { baseline_mib: before.gpu_weights_mib, now_mib: now.gpu_weights_mib };
    context.into_iter().chain(has_fewer_weights.then_some(weights))
}

fn unanswered(baseline: &Baseline, request: &Request, run: &ServerRun) -> impl Iterator<Item = Evidence> {
    let asked = baseline
        .answers
        .iter()
        .filter(|(question, _)| request.purpose != Purpose::Timing && is_due(**question, baseline, request, run));
    let lost = asked.filter(|(question, before)| !run.answers.get(question).is_some_and(|now| now.covers(before)));
    lost.map(|(question, _)| Evidence::Unanswered { question: *question, detail: run.refusals.get(question).cloned() })
}

fn untimed(baseline: &Baseline, request: &Request, run: &ServerRun) -> impl Iterator<Item = Evidence> {
    let due = baseline.best.keys().filter(|metric| {
        is_due(metric.question(), baseline, request, run) && run.answers.contains_key(&metric.question())
    });
    due.filter(|metric| !run.turn.runs.contains_key(metric)).map(|metric| Evidence::Untimed { metric: *metric })
}

/// A build with too little context for the deep text is held for that alone.
fn is_due(question: Question, baseline: &Baseline, request: &Request, run: &ServerRun) -> bool {
    let lacks_room = question == Question::DeepText && run.footprint.context < baseline.footprint.context;
    !lacks_room && request.questions.as_ref().is_none_or(|asked| asked.contains(&question))
}
