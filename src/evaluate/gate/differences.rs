//! Finds the differences between two runs, or between a run and a baseline. Speed is left to `rule`.

use crate::domain::answers::{Answers, Limits, too_far};
use crate::domain::baseline::{Baseline, Footprint, Interface};
use crate::domain::evidence::{Evidence, Objection, Source};
use crate::domain::facts::TLS;
use crate::domain::question::Question;
use crate::error::Cause;
use crate::trial::subject::{Purpose, RunResult, ServerRun};

/// A candidate with no more than this share of the reference's context has lost too much.
const LEAST_CONTEXT: f64 = 0.9;
/// Buffers are padded, so their sizes move a little between builds.
const SAME_OFFLOAD: f64 = 0.98;
/// With less than this share of its weights on the GPU, a run is mostly a test of the CPU.
const LEAST_OFFLOAD: f64 = 0.5;

/// Finds the differences that `--help` shows, with no model loaded.
pub fn of_interface(before: &Interface, now: &Interface) -> Vec<Objection> {
    let names: Vec<_> = now.unknown.difference(&before.unknown).cloned().collect();
    let gone = (!names.is_empty()).then_some(Evidence::UnknownFlags { names });
    let mut moved = Vec::new();
    for (flag, default) in &now.defaults {
        if let Some(earlier) = before.defaults.get(flag).filter(|earlier| *earlier != default) {
            moved.push(Evidence::DefaultMoved { flag: flag.clone(), baseline: earlier.clone(), now: default.clone() });
        }
    }
    let tls = (now.lacks_tls && !before.lacks_tls).then(|| Evidence::LostFeatures { names: vec![TLS.into()] });
    with_evidence([
        Objection::new(Cause::UNKNOWN_FLAG, gone),
        Objection::new(Cause::MISSING_FEATURE, tls),
        Objection::new(Cause::DEFAULT_CHANGED, moved),
    ])
}

/// Returns the reason, if any, why tonight's run of the reference cannot stand for its baseline.
pub fn from_baseline(baseline: &Baseline, run: &ServerRun) -> Option<Objection> {
    let usual = baseline.footprint;
    let now = run.footprint;
    if let Some(loss) = lost_much_offload(usual, now) {
        return Some(loss);
    }
    if run.too_long.contains(&Question::Text) {
        return Some(Objection::new(
            Cause::OUT_OF_VRAM,
            [Evidence::Context { baseline: usual.context, now: now.context }],
        ));
    }
    if run.purpose == Purpose::Timing {
        return None;
    }
    let limits = Limits { noise: baseline.noise, is_across_devices: has_other_offload(usual, now) };
    let expected = ServerRun::of_baseline(baseline).answers;
    changed_answers(&run.answers, &expected, limits).or_else(|| unanswered(&expected, run).into_iter().next())
}

pub fn lost_much_offload(usual: Footprint, now: Footprint) -> Option<Objection> {
    let lost = Evidence::GpuWeights { baseline_mib: usual.gpu_weights_mib, now_mib: now.gpu_weights_mib };
    (now.gpu_weights_mib < usual.gpu_weights_mib * LEAST_OFFLOAD).then(|| Objection::new(Cause::OUT_OF_VRAM, [lost]))
}

pub fn changed_answers(answers: &Answers, expected: &Answers, limits: Limits) -> Option<Objection> {
    let far = too_far(&limits.distances(answers, expected, Source::Reference));
    (!far.is_empty()).then(|| Objection::new(Cause::OUTPUT_CHANGED, far))
}

/// Finds an answer that is wrong whatever it is compared with, because it holds NaN or the same number throughout.
pub fn unusable_answer(run: &ServerRun) -> Option<Objection> {
    let (question, _) = run.answers.iter().find(|(_, answer)| !answer.is_usable())?;
    Some(Objection::new(Cause::GARBAGE_OUTPUT, [Evidence::Unusable { question: *question }]))
}

/// Lists the candidate's failures in one pair of runs, the gravest first.
pub fn failures(reference: &ServerRun, result: &RunResult) -> Vec<Objection> {
    let run = match result {
        Ok(run) => run,
        Err(failure) => return vec![failure.objection()],
    };
    let has_left_gpu = run.is_off_gpu && reference.footprint.gpu_weights_mib > 0.0;
    let mut untimed = Vec::new();
    for metric in reference.timings.speeds().into_keys().filter(|metric| metric.counts_tokens()) {
        if run.answers.contains_key(&metric.question()) && !run.timings.speeds().contains_key(&metric) {
            untimed.push(Evidence::Untimed { metric });
        }
    }
    let found = with_evidence([
        Objection::new(Cause::SILENT_CPU_FALLBACK, has_left_gpu.then_some(Evidence::OffGpu)),
        Objection::new(Cause::NEEDS_MORE_MEMORY, lost_memory(reference.footprint, run)),
        Objection::new(Cause::MISSING_FEATURE, untimed),
    ]);
    [found, unanswered(&reference.answers, run)].concat()
}

/// Lists the costs that draw a warning but do not hold a candidate back.
pub fn costs(reference: &ServerRun, run: &ServerRun) -> Vec<Evidence> {
    let mut costs = Vec::new();
    // Below a second, the time to load is mostly the time to start a process.
    if run.load_seconds > (reference.load_seconds * 2.0).max(reference.load_seconds + 1.0)
        && reference.load_seconds > 0.0
    {
        costs.push(Evidence::LoadTime { baseline_seconds: reference.load_seconds, now_seconds: run.load_seconds });
    }
    let before = reference.footprint;
    let now = run.footprint;
    if now.context <= before.context && now.gpu_memory_mib > before.gpu_memory_mib * 1.2 && before.gpu_memory_mib > 0.0
    {
        costs.push(Evidence::GpuMemory { baseline_mib: before.gpu_memory_mib, now_mib: now.gpu_memory_mib });
    }
    costs
}

/// Returns whether two runs had different layers on the GPU. Layers that move to the CPU round as another backend
/// would.
pub fn has_other_offload(one: Footprint, other: Footprint) -> bool {
    one.gpu_weights_mib.min(other.gpu_weights_mib) < one.gpu_weights_mib.max(other.gpu_weights_mib) * SAME_OFFLOAD
}

pub fn less_context(before: Footprint, now: Footprint) -> Option<Evidence> {
    (now.context < before.context).then_some(Evidence::Context { baseline: before.context, now: now.context })
}

fn lost_memory(before: Footprint, run: &ServerRun) -> Vec<Evidence> {
    let now = run.footprint;
    let mut lost = Vec::new();
    let has_much_less = now.context as f64 <= before.context as f64 * LEAST_CONTEXT;
    if has_much_less || !run.too_long.is_empty() {
        lost.extend(less_context(before, now));
    }
    if now.gpu_weights_mib < before.gpu_weights_mib * SAME_OFFLOAD {
        lost.push(Evidence::GpuWeights { baseline_mib: before.gpu_weights_mib, now_mib: now.gpu_weights_mib });
    }
    lost
}

/// Finds the expected answers that `run` lacks. A question that did not fit is skipped, since it counts as lost
/// context.
fn unanswered(expected: &Answers, run: &ServerRun) -> Vec<Objection> {
    let mut features = Vec::new();
    let mut check = Vec::new();
    for (&question, before) in expected {
        let now = run.answers.get(&question);
        if run.too_long.contains(&question) || now.is_some_and(|now| now.covers(before)) {
            continue;
        }
        let names = now.map(|now| now.lacking_names(before)).unwrap_or_default();
        let evidence = if names.is_empty() {
            Evidence::Unanswered { question, detail: run.refusals.get(&question).cloned() }
        } else {
            Evidence::LeftOut { question, names }
        };
        if question == Question::Check { check.push(evidence) } else { features.push(evidence) }
    }
    with_evidence([Objection::new(Cause::MISSING_FEATURE, features), Objection::new(Cause::CHECK_FAILED, check)])
}

fn with_evidence(objections: impl IntoIterator<Item = Objection>) -> Vec<Objection> {
    objections.into_iter().filter(|objection| !objection.evidence.is_empty()).collect()
}
