//! Takes a workload's first baseline. A build runs the workload alone, and the same build then checks the answers on
//! the CPU.

use super::contender::{Contender, NotPassed, Tried};
use super::differences;
use crate::domain::answers::{Answer, Answers, Limits, too_far};
use crate::domain::baseline::{Baseline, Interface};
use crate::domain::evidence::{Evidence, Objection, Source};
use crate::domain::question::Question;
use crate::domain::reading::WIDEST_LIMIT;
use crate::domain::standing::{Reference, Standing};
use crate::error::Cause;
use crate::freshness;
use crate::trial::subject::{Purpose, Request, ServerRun};

/// A baseline that the CPU has yet to check. The two steps are apart so that services can run during the second.
pub struct Unchecked {
    pub baseline: Baseline,
    run: Box<ServerRun>,
    /// The crashes for which questions were left out.
    crashes: Vec<Evidence>,
}

/// Measures a baseline and checks it. The evidence holds the CPU's verdict, and any crash for which a question was left
/// out.
pub fn take(contender: Contender) -> Tried<(Standing, Vec<Evidence>)> {
    measure(contender, None)?.check(contender)
}

/// Runs the workload for a new baseline. `max_context` keeps the questions short enough for a build with less context.
pub fn measure(contender: Contender, max_context: Option<usize>) -> Tried<Unchecked> {
    let interface = known_interface(contender)?;
    let mut request = Request { max_context, ..Request::new(Purpose::Baseline) };
    let (run, crashes) = run_alone(contender, &mut request)?;
    if contender.workload.check.is_some() && !run.answers.contains_key(&Question::Check) {
        let failed =
            Evidence::Unanswered { question: Question::Check, detail: run.refusals.get(&Question::Check).cloned() };
        return Err(NotPassed::Held(Objection::new(Cause::CHECK_FAILED, [failed])));
    }
    if let Some(wrong) = differences::unusable_answer(&run).or_else(|| broken_batch_size(&run)) {
        return Err(NotPassed::Held(wrong));
    }
    let mut baseline =
        Baseline { interface, left_out: request.left_out, ..run.to_baseline(freshness::inputs(contender.workload)) };
    if baseline.noise.text == 0.0 {
        baseline.noise.text = noise_from_other_attention(contender, &run)?.unwrap_or(0.0);
    }
    Ok(Unchecked { baseline, run, crashes })
}

impl Unchecked {
    pub fn check(self, contender: Contender) -> Tried<(Standing, Vec<Evidence>)> {
        let limits = Limits { noise: self.baseline.noise, is_across_devices: true };
        let mut evidence = match contender.ask_cpu(&self.run)? {
            Ok(on_cpu) => limits.distances(&self.run.answers, &on_cpu.answers, Source::OwnCpu),
            Err(why) => vec![Evidence::NoCpu { why }],
        };
        let far = too_far(&evidence);
        if !far.is_empty() {
            return Err(NotPassed::Held(Objection::new(Cause::GARBAGE_OUTPUT, far)));
        }
        evidence.extend(self.crashes);
        let mut reference =
            Reference { baseline: Some(self.baseline), ..Reference::without_baseline(contender.build.build()) };
        reference.usual.add(contender.build.setup(), self.run.timings.speeds());
        Ok((standing_after(contender, &self.run, reference), evidence))
    }
}

/// Returns the standing of a build that has just passed with `run`.
pub fn standing_after(contender: Contender, run: &ServerRun, reference: Reference) -> Standing {
    let line = &contender.workload.line;
    Standing {
        setup: Some(contender.build.setup()),
        reference: Some(reference),
        measured: Some(run.to_measured()),
        routes: run.routes.iter().map(|(id, words)| (id.clone(), line.for_route(words))).collect(),
        ..Standing::untried(contender.build.build())
    }
}

/// Runs a build that has no reference, and gives it a second try if it fails. A question that crashes the server twice
/// is added to `request.left_out`. Returns the run, and the evidence of those crashes.
pub fn run_alone(contender: Contender, request: &mut Request) -> Tried<(Box<ServerRun>, Vec<Evidence>)> {
    let mut failed_once = Vec::new();
    let mut crashes = Vec::new();
    loop {
        let failure = match contender.run(request)? {
            Ok(run) if run.is_off_gpu => {
                return Err(contender.blame_alone(Objection::new(Cause::SILENT_CPU_FALLBACK, [Evidence::OffGpu])));
            }
            Ok(run) => return Ok((run, crashes)),
            Err(failure) => failure,
        };
        match (contender.blame_alone(failure.objection()), failure.question) {
            (NotPassed::Held(_), question) if !failed_once.contains(&question) => failed_once.push(question),
            (NotPassed::Held(why), Some(question)) => {
                request.left_out.insert(question);
                crashes.extend(why.evidence);
            }
            (not_passed, _) => return Err(not_passed),
        }
    }
}

/// Reads how the build takes the line. A flag that `--help` does not list fails the build, even one that a trial leaves
/// out.
fn known_interface(contender: Contender) -> Tried<Interface> {
    let interface = contender.build.interface(contender.workload)?;
    let names: Vec<_> =
        interface.unknown.iter().filter(|name| !crate::llama::is_stored_variable(name)).cloned().collect();
    if !names.is_empty() {
        return Err(NotPassed::Held(Objection::new(Cause::UNKNOWN_FLAG, [Evidence::UnknownFlags { names }])));
    }
    Ok(interface)
}

/// Finds a batch size that gives other answers than single tokens do. Such a kernel would otherwise pass for noise, and
/// widen the limit.
fn broken_batch_size(run: &ServerRun) -> Option<Objection> {
    let singly = Answers::from([(Question::Text, Answer::Reading(run.text()?.without_batches()))]);
    let mut far = too_far(&Limits::default().distances(&run.answers, &singly, Source::Itself));
    far.retain(|evidence| matches!(evidence, Evidence::Distance { batch_size: Some(_), .. }));
    (!far.is_empty()).then(|| Objection::new(Cause::GARBAGE_OUTPUT, far))
}

/// Measures the noise by switching flash attention on or off. Some kernels give the same bits for every batch size, so
/// the rounding has to be changed in this other way.
///
/// Returns `None` if the line does not allow the switch, or if the other kind of attention is broken.
fn noise_from_other_attention(contender: Contender, run: &ServerRun) -> Tried<Option<f64>> {
    let Some(reading) = run.text() else { return Ok(None) };
    let request = run.request_again(Purpose::OtherAttention, Question::Text);
    let Ok(other_run) = contender.run(&request)? else { return Ok(None) };
    let distance = other_run.text().map(|other| other.distance(reading));
    Ok(distance.filter(|distance| *distance < WIDEST_LIMIT))
}
