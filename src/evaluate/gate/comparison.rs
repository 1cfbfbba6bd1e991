//! Compares a build with a baseline. Any difference is put to the baseline's build, now.

use super::trial::{Flow, Started, Stop, Trial, distances, far};
use super::{baseline, differences};
use crate::checks::Fault;
use crate::domain::answers::Question;
use crate::domain::baseline::{Baseline, Interface, Speeds, fastest};
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, Objection, Reference};
use crate::domain::waivers::Waivers;
use crate::error::Cause;
use crate::evaluate::verdict::{Ruling, Standing};
use crate::trial::speed::{self, Standard, Timing, Turn};
use crate::trial::subject::{Effort, Purpose, Request, ServerRun, Subject};

const FAR_FASTER: f64 = 1.5;
/// Lost speed is taken on the word of one run, and the next night may be as busy.
const TURNS_AFTER_LOSS: u8 = 3;

pub struct Comparison<'a> {
    trial: Trial<'a>,
    baseline: &'a Baseline,
    witness: Option<&'a dyn Subject>,
    waivers: &'a Waivers,
    request: Request,
    standing: Standing,
    /// The objections that were accepted or tolerated.
    objections: Vec<Objection>,
    was_baseline_wrong: bool,
}

/// What a build did that met a baseline.
pub struct Met {
    /// The objections that were accepted or tolerated.
    pub objections: Vec<Objection>,
    pub distances: Vec<Evidence>,
    before: Baseline,
    /// The baseline as it would be if the build took the place of the baseline's build.
    own: Baseline,
    allowance: f64,
    must_take_place: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        trial: Trial<'a>,
        baseline: &'a Baseline,
        witness: Option<&'a dyn Subject>,
        waivers: &'a Waivers,
    ) -> Self {
        let (request, standing) = (Request::again(baseline), witness.map_or(Standing::Alone, |_| Standing::Witnessed));
        Self { trial, baseline, witness, waivers, request, standing, objections: Vec::new(), was_baseline_wrong: false }
    }

    /// A transient failure of the active build is never a verdict.
    #[must_use]
    pub fn for_active_build(self) -> Self {
        Self { standing: Standing::Active { bad_days: 0 }, ..self }
    }

    /// `found` are the objections that `--help` gave.
    pub fn meet(mut self, found: Vec<Objection>) -> Flow<Met> {
        found.into_iter().try_for_each(|objection| self.object(objection))?;
        let (run, started) = self.confirmed_run(&self.request.clone())?;
        let interface = self.trial.subject.interface(self.trial.workload)?;
        let (own, distances) = if run.sizes == self.baseline.sizes {
            let (speeds, witnessed) = self.speeds(&run, &started)?;
            let own = self.moved(&run, &started, interface, speeds, &witnessed)?;
            (own, distances(&run.answers, &self.baseline.answers, Reference::Baseline))
        } else {
            // The questions no longer fit in its context, so it is judged as if there were no baseline.
            baseline::take(self.trial)?
        };
        Ok(Met {
            // A baseline's build that is gone, broken or unproven on this host can no longer be asked.
            must_take_place: self.was_baseline_wrong
                || !self.objections.is_empty()
                || self.witness.is_none_or(|witness| witness.build() != self.baseline.build),
            objections: self.objections,
            distances,
            before: self.baseline.clone(),
            own,
            allowance: self.trial.workload.allowance(),
        })
    }

    /// A run whose differences are all waived. One that is not counts once it has come again, and is forgiven once two
    /// runs were free of it.
    fn confirmed_run(&mut self, request: &Request) -> Flow<(Box<ServerRun>, Started)> {
        let (mut strikes, mut clean) = (0, 0);
        loop {
            let started = self.trial.start(request, Some(self.baseline))?;
            let mut found = differences::of_run(self.baseline, request, &started.result);
            found.retain(|new| !self.objections.iter().any(|known| known.cause == new.cause));
            // Accepting other answers does not cover wrong ones, so those are looked into all the same.
            match found
                .iter()
                .find(|one| !self.waivers.accepts(one) || one.is_about_answers() || started.result.is_err())
            {
                Some(gravest) => {
                    strikes += 1;
                    self.weigh(gravest, &started, request)?;
                }
                None => clean += 1,
            }
            if strikes < 2 && clean <= strikes {
                continue;
            }
            let run = started.result.clone().map_err(|failure| Stop::Held(failure.objection()))?;
            for objection in found {
                let objection =
                    if objection.is_about_answers() { self.arbitrate(objection, &run)? } else { Some(objection) };
                objection.map_or(Ok(()), |objection| self.object(objection))?;
            }
            return Ok((run, started));
        }
    }

    /// Returns unless the moment may be to blame.
    fn weigh(&mut self, objection: &Objection, started: &Started, request: &Request) -> Flow<()> {
        let own = started.result.as_ref().err().map_or(Fault::Build, |failure| failure.fault);
        let is_of_memory = [Cause::NEEDS_MORE_MEMORY, Cause::SILENT_CPU_FALLBACK].contains(&objection.cause);
        // Where there is a witness, nothing is the candidate's fault until that has been asked.
        let is_in_doubt = self.witness.is_some() || (is_of_memory && started.pressure.could_explain(&objection.cause));
        let fault = if is_in_doubt { own.max(Fault::Transient) } else { own };
        if super::files::is_about_files(objection) && self.witness.is_none() {
            return Err(Stop::Undecided(objection.clone()));
        }
        if started.rule(fault, objection, self.standing)? == Ruling::AskWitness {
            self.trial.machine.tell(Event::AskingWitness(objection.clone().of(self.trial.workload)));
            self.witness_run(request)?;
            self.standing = Standing::Singled;
        }
        Ok(())
    }

    fn witness_run(&self, request: &Request) -> Flow<Turn> {
        let Some(subject) = self.witness else { return Ok(Turn::default()) };
        let started = Trial { subject, ..self.trial }.start(request, Some(self.baseline))?;
        match differences::of_run(self.baseline, request, &started.result).into_iter().next() {
            Some(difference) => Err(started.undecided(difference.and(Evidence::WitnessDiffers))),
            None => Ok(started.result.map(|run| run.turn).unwrap_or_default()),
        }
    }

    /// Finds out whose answers are wrong. `None` if they are the baseline's.
    fn arbitrate(&mut self, changed: Objection, run: &ServerRun) -> Flow<Option<Objection>> {
        self.trial.machine.tell(Event::AskingCpu(changed.clone().of(self.trial.workload)));
        let mut questions: Vec<_> = changed.evidence.iter().filter_map(Evidence::question).collect();
        // An image is judged by how near the text lies.
        if questions == [Question::Image]
            && run.answers.get(&Question::Text).is_some_and(|text| text.distance(text).is_some())
        {
            questions.push(Question::Text);
        }
        if let Some(question) = questions.iter().find(|question| !run.answers[question].is_usable()) {
            return Ok(Some(Objection::new(Cause::GARBAGE_OUTPUT, [Evidence::Unusable { question: *question }])));
        }
        let own = match self.trial.ask_cpu(run, &questions, Reference::OwnCpu)? {
            Ok((_, own)) => own,
            Err(why) => return Ok(Some(changed.and(Evidence::NoCpu { why }))),
        };
        if !far(&own).is_empty() {
            return Ok(Some(Objection::new(Cause::GARBAGE_OUTPUT, [changed.evidence, far(&own)].concat())));
        }
        // A bug that a build's CPU and GPU share would pass its own CPU, so only the baseline's build can clear it.
        if let Some(subject) = self.witness.filter(|_| own.len() == questions.len())
            && let Ok((right, theirs)) =
                (Trial { subject, ..self.trial }).ask_cpu(run, &questions, Reference::BaselineCpu)?
            && theirs.len() == questions.len()
            && far(&theirs).is_empty()
            && !far(&distances(&right, &self.baseline.answers, Reference::Baseline)).is_empty()
        {
            self.trial.machine.tell(Event::BaselineCorrected { workload: self.trial.workload.name.clone() });
            self.was_baseline_wrong = true;
            return Ok(None);
        }
        Ok(Some(Objection { evidence: [changed.evidence, own].concat(), ..changed }))
    }

    /// The build's speeds, and the witness's if it took turns.
    fn speeds(&mut self, run: &ServerRun, started: &Started) -> Flow<(Speeds, Speeds)> {
        let mut best = self.baseline.best.clone();
        best.retain(|metric, _| run.turn.runs.contains_key(metric));
        let standard = Standard {
            best: &best,
            own: &self.baseline.own,
            allowance: self.trial.workload.allowance(),
            seconds: self.baseline.seconds,
        };
        let (mut own, mut theirs) = (vec![run.turn.clone()], Vec::new());
        // A baseline that is beaten by so much may have been timed on a busy machine, and would hide a loss.
        let is_far_faster = |(metric, speed): (_, f64)| best.get(&metric).is_some_and(|best| speed > best * FAR_FASTER);
        let is_in_doubt = self.baseline.turns_owed > 0 || run.turn.best().into_iter().any(is_far_faster);
        let top = |turns: &[Turn]| turns.iter().fold(Speeds::new(), |top, turn| fastest(&top, &turn.best()));
        loop {
            let must_take_turns = is_in_doubt && self.witness.is_some() && theirs.len() < 2;
            let (evidence, metrics) = match speed::compare(&standard, &theirs, &own) {
                Timing::AsFast(_) if must_take_turns => (Vec::new(), best.keys().copied().collect()),
                Timing::AsFast(speeds) => return Ok((speeds, top(&theirs))),
                Timing::WitnessSlow(evidence) => {
                    return Err(Stop::Undecided(Objection::new(Cause::SLOWER, [evidence])));
                }
                Timing::Slower(evidence) => (evidence, Vec::new()),
                Timing::Unclear(metrics) => {
                    (timings(&best, &top(&own)).into_iter().filter(|one| one.is_of(&metrics)).collect(), metrics)
                }
            };
            let slower = Objection::new(Cause::SLOWER, evidence);
            let is_loss = !slower.evidence.is_empty();
            if is_loss && !self.waivers.accepts(&slower) && started.pressure.could_explain(&slower.cause) {
                return Err(started.undecided(slower));
            }
            if is_loss
                && (metrics.is_empty() || self.waivers.accepts(&slower) || (self.witness.is_none() && own.len() >= 2))
            {
                return self.object(slower).map(|()| (top(&own), Speeds::new()));
            }
            if own.len() >= standard.most_turns() {
                return Err(Stop::Undecided(slower.and(Evidence::Noisy)));
            }
            let request = self.request.timing(metrics);
            match must_take_turns || (self.witness.is_some() && theirs.len() < own.len()) {
                true => theirs.push(self.witness_run(&request)?),
                false => own.push(self.confirmed_run(&request)?.0.turn),
            }
        }
    }

    fn object(&mut self, objection: Objection) -> Flow<()> {
        if !self.waivers.accepts(&objection) && !self.waivers.tolerates(&objection) {
            return Err(Stop::Held(objection));
        }
        self.objections.push(objection.of(self.trial.workload));
        Ok(())
    }

    /// The baseline with this build as its own. Only what was waived is lowered, so that small losses cannot add up.
    fn moved(
        &self,
        run: &ServerRun,
        started: &Started,
        interface: Interface,
        speeds: Speeds,
        witnessed: &Speeds,
    ) -> Flow<Baseline> {
        let (before, mut moved) = (self.baseline, self.trial.baseline(run, started.others_share, interface)?);
        let was_waived = |cause| self.objections.iter().any(|objection| objection.cause == cause);
        if !self.was_baseline_wrong && !was_waived(Cause::OUTPUT_CHANGED) {
            for (question, answer) in &mut moved.answers {
                *answer = before.answers.get(question).filter(|old| answer.covers(old)).unwrap_or(answer).clone();
            }
        }
        if !was_waived(Cause::NEEDS_MORE_MEMORY) {
            moved.footprint.context = moved.footprint.context.max(before.footprint.context);
            moved.footprint.gpu_weights_mib = moved.footprint.gpu_weights_mib.max(before.footprint.gpu_weights_mib);
        }
        let was_slower = was_waived(Cause::SLOWER);
        moved.best = if was_slower { speeds.clone() } else { fastest(&fastest(&before.best, witnessed), &speeds) };
        moved.best.retain(|metric, _| speeds.contains_key(metric));
        moved.own = speeds;
        let has_paid = !witnessed.is_empty() && !run.turn.was_hindered();
        moved.turns_owed =
            if was_slower { TURNS_AFTER_LOSS } else { before.turns_owed.saturating_sub(has_paid.into()) };
        moved.seconds = moved.seconds.max(before.seconds);
        Ok(moved)
    }
}

impl Met {
    pub fn is_as_fast(&self) -> bool {
        self.before.is_nearly_as_fast(&self.own.own)
    }

    /// Whether it has gained something that a later build must not take away.
    pub fn is_clearly_faster(&self) -> bool {
        let gains = |(metric, best): (_, &f64)| {
            self.own.own.get(metric).is_some_and(|now| now * (1.0 - self.allowance) > *best)
        };
        self.before.best.iter().any(gains)
    }

    pub fn timings(&self) -> Vec<Evidence> {
        timings(&self.before.best, &self.own.own)
    }

    /// The baseline from now on.
    pub fn baseline(self, takes_place: bool) -> Baseline {
        match takes_place || self.must_take_place {
            true => self.own,
            false => Baseline {
                met_by: self.own.met_by,
                interface: self.own.interface,
                undecided_days: [].into(),
                ..self.before
            },
        }
    }
}

/// Times a build beside `other`, whose first turn stands in for a baseline.
pub fn time_beside(trial: Trial, other: &dyn Subject) -> Flow<Vec<Evidence>> {
    let text = Some([Question::Text].into());
    let request = Request { questions: text, ..Request::new(Purpose::Timing, Effort::MINIATURE) };
    let witness = Trial { subject: other, ..trial };
    let (run, others_share) = witness.explore(request.clone()).map_err(|stop| match stop {
        Stop::Held(why) => Stop::Undecided(why.and(Evidence::WitnessDiffers)),
        stop => stop,
    })?;
    let (baseline, waivers) = (witness.baseline(&run, others_share, Interface::default())?, Waivers::default());
    let request = Request { sizes: Some(run.sizes), ..request };
    Ok(Comparison { request, ..Comparison::new(trial, &baseline, Some(other), &waivers) }.meet(Vec::new())?.timings())
}

fn timings(best: &Speeds, now: &Speeds) -> Vec<Evidence> {
    let both =
        |(metric, best): (&_, &f64)| Some(Evidence::Speed { metric: *metric, baseline: *best, now: *now.get(metric)? });
    best.iter().filter_map(both).collect()
}
