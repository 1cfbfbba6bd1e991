//! Takes a baseline: finds out what a workload answers, and that its answers can be relied on.

use super::files;
use super::trial::{Flow, Started, Stop, Trial, distances, far};
use crate::checks::Fault;
use crate::domain::answers::{Answer, Question};
use crate::domain::baseline::{self, Baseline, Interface};
use crate::domain::evidence::{Evidence, NoCpu, Objection, Reference};
use crate::error::Cause;
use crate::evaluate::verdict::Standing;
use crate::trial::subject::{Effort, Purpose, Request, ServerRun};

/// It is held if it fails twice by no fault of the moment. The evidence is what the CPU said.
pub fn take(trial: Trial) -> Flow<(Baseline, Vec<Evidence>)> {
    let interface = trial.known_interface()?;
    let mut has_failed = false;
    loop {
        match attempt(trial, &interface) {
            Err(Stop::Held(_)) if !std::mem::replace(&mut has_failed, true) => {}
            result => return result,
        }
    }
}

/// Whether no build could mend it.
pub fn is_fault_of_line(cause: &Cause) -> bool {
    [Cause::UNKNOWN_FLAG, Cause::MODEL_BUILD_MISMATCH, Cause::MISSING_MODEL].contains(cause)
}

/// The second start shows which answers come again, and keeps one slow moment from setting the speeds.
fn attempt(trial: Trial, interface: &Interface) -> Flow<(Baseline, Vec<Evidence>)> {
    let (first, others_share) = trial.explore(Request::new(Purpose::Baseline, Effort::GATE))?;
    if trial.workload.check.is_some() && !first.answers.contains_key(&Question::Check) {
        let detail = first.refusals.get(&Question::Check).cloned();
        return Err(Stop::Held(Objection::new(
            Cause::CHECK_FAILED,
            [Evidence::Unanswered { question: Question::Check, detail }],
        )));
    }
    let mut taken = trial.baseline(&first, others_share, interface.clone())?;
    let again = Request { purpose: Purpose::Baseline, limit: None, ..Request::again(&taken) };
    let (second, _) = trial.explore(again)?;
    let unsteady = far(&distances(&first.answers, &second.answers, Reference::Itself));
    if !unsteady.is_empty() {
        return Err(Stop::Held(Objection::new(Cause::GARBAGE_OUTPUT, unsteady)));
    }
    let plainer = |(question, answer): (&Question, &Answer)| {
        Some((*question, if second.answers.get(question)?.covers(answer) { answer.clone() } else { Answer::Answered }))
    };
    taken.answers = first.answers.iter().filter_map(plainer).collect();
    taken.best = baseline::fastest(&taken.best, &second.turn.best());
    taken.best.retain(|metric, _| taken.answers.contains_key(&metric.question()));
    taken.own = taken.best.clone();
    taken.seconds = taken.seconds.max(second.seconds);
    Ok((taken, trial.against_cpu(&first)?))
}

impl Trial<'_> {
    /// A flag that the build does not list is certain to be refused, also one that a trial leaves out.
    pub fn known_interface(&self) -> Flow<Interface> {
        let interface = self.subject.interface(self.workload)?;
        let names: Vec<_> =
            interface.unknown.iter().filter(|name| !crate::llama::is_stored_variable(name)).cloned().collect();
        match names.is_empty() {
            true => Ok(interface),
            false => Err(Stop::Held(Objection::new(Cause::UNKNOWN_FLAG, [Evidence::UnknownFlags { names }]))),
        }
    }

    /// Runs a build that has no baseline to meet. A question that kills its server twice is not asked again.
    pub fn explore(&self, mut request: Request) -> Flow<(Box<ServerRun>, f64)> {
        let (mut suspect, mut fatal) = (None, Vec::new());
        loop {
            let started = self.start(&request, None)?;
            let failure = match started.result {
                Ok(ref run) => {
                    return self
                        .require_gpu(&started, run)
                        .map(|()| (ServerRun { fatal, ..*run.clone() }.into(), started.others_share));
                }
                Err(ref failure) => failure,
            };
            let objection = failure.objection();
            // A model that does not fit on a free GPU never will.
            let never_fits = failure.cause == Cause::OUT_OF_VRAM && !started.pressure.could_explain(&failure.cause);
            let is_cut_short = failure.cause == Cause::CORRUPT_MODEL;
            if is_cut_short || (files::is_about_files(&objection) && self.workload.baseline.is_some()) {
                return Err(Stop::Undecided(objection));
            }
            started.rule(
                if never_fits { Fault::Build } else { failure.fault },
                &objection,
                Standing::Active { bad_days: 0 },
            )?;
            match failure.question {
                Some(question) if suspect.replace(question) == Some(question) => {
                    request.left_out.insert(question);
                    fatal.extend(objection.evidence);
                }
                Some(_) => {}
                None => return Err(Stop::Held(objection)),
            }
        }
    }

    /// The distances from the build's own CPU, or why there are none. The deep text would take a CPU too long.
    pub fn against_cpu(&self, run: &ServerRun) -> Flow<Vec<Evidence>> {
        let numeric = || run.answers.iter().filter(|(_, answer)| answer.distance(answer).is_some());
        if let Some((question, _)) = numeric().find(|(_, answer)| !answer.is_usable()) {
            return Err(Stop::Held(Objection::new(
                Cause::GARBAGE_OUTPUT,
                [Evidence::Unusable { question: *question }],
            )));
        }
        let questions: Vec<_> =
            numeric().map(|(question, _)| *question).filter(|question| *question != Question::DeepText).collect();
        let said = if questions.is_empty() {
            Err(NoCpu::NothingToCompare)
        } else {
            self.ask_cpu(run, &questions, Reference::OwnCpu)?
        };
        match said {
            Ok((_, distances)) if far(&distances).is_empty() => Ok(distances),
            Ok((_, distances)) => Err(Stop::Held(Objection::new(Cause::GARBAGE_OUTPUT, far(&distances)))),
            Err(why) => Ok(vec![Evidence::NoCpu { why }]),
        }
    }

    /// The baseline that one run would make.
    pub fn baseline(&self, run: &ServerRun, others_share: f64, interface: Interface) -> Flow<Baseline> {
        Ok(Baseline {
            inputs: self.machine.inspect(self.workload).map_err(Stop::Undecided)?.inputs,
            build: self.subject.build(),
            met_by: self.subject.setup(),
            answers: run.answers.clone(),
            sizes: run.sizes,
            footprint: run.footprint,
            interface,
            routes: run.routes.iter().map(|(id, words)| (id.clone(), self.workload.line.for_route(words))).collect(),
            best: run.turn.best(),
            own: run.turn.best(),
            turns_owed: run.turn.was_hindered().into(),
            others_share,
            seconds: run.seconds,
            undecided_days: [].into(),
        })
    }

    /// What `--fit` has pushed aside for another program would be measured on the CPU.
    fn require_gpu(&self, started: &Started, run: &ServerRun) -> Flow<()> {
        let is_crowded_out = started.pressure.could_explain(&Cause::NEEDS_MORE_MEMORY);
        match (run.is_off_gpu, run.was_squeezed) {
            (true, _) | (_, true) if is_crowded_out => {
                Err(started.undecided(Objection::new(Cause::NEEDS_MORE_MEMORY, [])))
            }
            (true, _) => Err(Stop::Held(Objection::new(Cause::SILENT_CPU_FALLBACK, [Evidence::OffGpu]))),
            (false, _) => Ok(()),
        }
    }
}
