//! Carries out a paired trial: it runs whatever `rule` asks for, until the rule has a verdict.

use super::contender::{Contender, NotPassed, Tried};
use super::differences;
use super::rule::{self, PairPurpose, Runs, Step, Terms};
use crate::domain::answers::{Limits, too_far};
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, NoCpu, Objection, Source};
use crate::domain::speed::{self, Speeds};
use crate::domain::standing;
use crate::error::Cause;
use crate::trial::subject::{Purpose, Request, RunResult, ServerRun};

pub struct PairedTrial<'a> {
    candidate: Contender<'a>,
    /// If this is `None`, the baseline's answers stand in for the reference's runs, and no speed is compared.
    reference: Option<Contender<'a>>,
    terms: Terms<'a>,
    runs: Runs,
}

/// The results of a candidate that has passed.
pub struct PassedTrial {
    /// The candidate's first run, in which it was asked every question.
    pub run: ServerRun,
    pub waived: Vec<Objection>,
    pub distances: Vec<Evidence>,
    pub timings: Vec<Evidence>,
    /// The costs that draw a warning.
    pub costs: Vec<Evidence>,
    pub becomes_reference: bool,
}

impl<'a> PairedTrial<'a> {
    pub fn new(candidate: Contender<'a>, reference: Option<Contender<'a>>, terms: Terms<'a>) -> Self {
        Self { candidate, reference, terms, runs: Runs::default() }
    }

    pub fn run(&mut self, first: &Request) -> Tried<PassedTrial> {
        let mut request = first.clone();
        let mut other_answers = None;
        loop {
            match rule::next_step(&self.runs, &self.terms) {
                Step::RunReference(purpose) => {
                    request = self.request_for(purpose, first);
                    let result = self.run_reference(&request).map_err(|why| self.interrupted(why))?;
                    self.runs.reference.push(result);
                }
                Step::RunCandidate => {
                    let request = self.after_reference(&request);
                    let result = self.candidate.run(&request).map_err(|why| self.interrupted(why))?;
                    self.runs.candidate.push(result);
                }
                // In a contest it does not matter whose answers are wrong, as the owner keeps what they have.
                Step::AskCpu(difference) if self.terms.job.is_some() => return Err(NotPassed::Held(difference)),
                Step::AskCpu(difference) => other_answers = self.look_into(difference)?,
                Step::Pass(waived) => return Ok(self.passed(other_answers.into_iter().chain(waived).collect())),
                Step::Hold(why) if self.reference.is_none() => return Err(self.candidate.blame_alone(why)),
                Step::Hold(why) => return Err(NotPassed::Held(why)),
                Step::Undecided(doubt, why) => return Err(NotPassed::Undecided(doubt, why)),
            }
        }
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Returns the reference's first run, if that finished.
    pub fn first_of_reference(&self) -> Option<&ServerRun> {
        self.reference?;
        self.runs.reference.first()?.as_deref().ok()
    }

    fn request_for(&self, purpose: PairPurpose, first: &Request) -> Request {
        let mut request = first.clone();
        if let Some(run) = self.first_of_reference() {
            request.script = run.script.clone();
        } else if self.reference.is_none() {
            // The baseline has no deep answers to compare with.
            request.script.depth = Some(0);
        }
        match purpose {
            PairPurpose::First => {}
            PairPurpose::Failure(why) => {
                self.candidate.machine.tell(Event::TryingAgain(why.of(self.candidate.workload)))
            }
            PairPurpose::Timing(questions, why) => {
                if self.terms.job.is_none() {
                    self.candidate.machine.tell(Event::TryingAgain(why.of(self.candidate.workload)));
                }
                request = request.only(Purpose::Timing, questions);
            }
        }
        request
    }

    fn run_reference(&self, request: &Request) -> Tried<RunResult> {
        match self.reference {
            Some(reference) => reference.run(request),
            None => Ok(Ok(self.terms.baseline.map(ServerRun::of_baseline).unwrap_or_default().into())),
        }
    }

    /// The candidate gets the script as the reference completed it, and is given up on if it takes far longer.
    fn after_reference(&self, request: &Request) -> Request {
        match self.first_of_reference() {
            Some(run) => {
                Request { script: run.script.clone(), limit: standing::time_limit(run.seconds), ..request.clone() }
            }
            None => request.clone(),
        }
    }

    /// Reclassifies a trial that cannot go on. Once the candidate has run, the trial no longer counts as untried.
    fn interrupted(&self, why: NotPassed) -> NotPassed {
        match why {
            NotPassed::Undecided(_, why) => {
                let (doubt, why) = rule::without_more_runs(&self.runs, &self.terms, why);
                NotPassed::Undecided(doubt, why)
            }
            other => other,
        }
    }

    /// Finds out whose answers are wrong. Returns the difference if the owner accepts it, and `None` if the reference
    /// was wrong.
    fn look_into(&mut self, difference: Objection) -> Tried<Option<Objection>> {
        let difference = match self.ask_cpus(difference)? {
            Some(difference) if self.terms.waivers.accepts(&difference) => Some(difference),
            Some(difference) => return Err(NotPassed::Held(difference)),
            None => {
                self.candidate
                    .machine
                    .tell(Event::BaselineCorrected { workload: self.candidate.workload.name.clone() });
                // A build that computes wrongly sets no standard for speed or memory.
                self.terms.waivers.accepted.extend([Cause::SLOWER, Cause::NEEDS_MORE_MEMORY]);
                None
            }
        };
        self.terms.may_differ = true;
        Ok(difference)
    }

    /// Asks the CPU which answers are right. Returns the objection to the candidate, or `None` if the CPUs of both
    /// builds side with it.
    fn ask_cpus(&self, difference: Objection) -> Tried<Option<Objection>> {
        let Some((theirs, own)) = self.runs.finished().last() else { return Ok(Some(difference)) };
        if let Some(unusable) = differences::unusable_answer(own) {
            return Ok(Some(unusable));
        }
        if !difference.evidence.iter().filter_map(Evidence::question).any(|question| question.suits_cpu()) {
            return Ok(Some(difference.and(Evidence::NoCpu { why: NoCpu::OtherQuestion })));
        }
        let own_cpu = match self.candidate.ask_cpu(own)? {
            Ok(on_cpu) => on_cpu,
            Err(why) => return Ok(Some(difference.and(Evidence::NoCpu { why }))),
        };
        let limits = Limits { is_across_devices: true, ..self.terms.limits(theirs, own) };
        let from_own_cpu = limits.distances(&own.answers, &own_cpu.answers, Source::OwnCpu);
        if !too_far(&from_own_cpu).is_empty() {
            return Ok(Some(Objection::new(
                Cause::GARBAGE_OUTPUT,
                [difference.evidence, too_far(&from_own_cpu)].concat(),
            )));
        }
        // A bug that a build's CPU and GPU share passes its own CPU, so only the reference's CPU can clear it.

        if let Some(reference) = self.reference
            && !agrees_with_cpu(limits, theirs, &own_cpu)
            && let Ok(their_cpu) = reference.ask_cpu(theirs)?
            && agrees_with_cpu(limits, own, &their_cpu)
            && !agrees_with_cpu(limits, theirs, &their_cpu)
        {
            return Ok(None);
        }
        Ok(Some(Objection { evidence: [difference.evidence, from_own_cpu].concat(), ..difference }))
    }

    fn passed(&self, waived: Vec<Objection>) -> PassedTrial {
        let nothing = ServerRun::default();
        let (theirs, own) = self.runs.finished().next().unwrap_or((&nothing, &nothing));
        let ratios: Speeds = speed::medians(&self.runs.ratios());
        let is_as_fast = speed::mean_ratio(&ratios).is_some_and(|ratio| ratio >= 1.0);
        PassedTrial {
            distances: self.terms.limits(theirs, own).distances(&own.answers, &theirs.answers, Source::Reference),
            timings: own.timings.speeds().into_keys().filter_map(|metric| self.runs.timing(metric)).collect(),
            costs: differences::costs(theirs, own),
            // A slightly slower build passes without lowering the bar, so that small losses cannot add up.
            becomes_reference: is_as_fast || self.terms.may_differ || self.terms.is_other_backend || !waived.is_empty(),
            run: own.clone(),
            waived,
        }
    }
}

fn agrees_with_cpu(limits: Limits, run: &ServerRun, on_cpu: &ServerRun) -> bool {
    too_far(&limits.distances(&run.answers, &on_cpu.answers, Source::ReferenceCpu)).is_empty()
}
