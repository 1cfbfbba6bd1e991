//! One step of a bisection: a release is fetched, checked and put to the test.

use std::ffi::OsString;

use super::command;
use super::span::Span;
use crate::checks::{Goal, Name, Status};
use crate::digest::Sha256;
use crate::domain::bisection::{Grade, Graded, Stage};
use crate::domain::build::Record;
use crate::domain::candidate::Candidate;
use crate::domain::flaw;
use crate::domain::waivers::Waivers;
use crate::domain::workload::Workload;
use crate::engine::{self, Attempt, Checked, Effects, Passed, RealEffects};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{Doubt, Gate, NotPassed, Others};
use crate::evaluate::{self, Circumstances, Ruling};
use crate::freshness;
use crate::label::Label;
use crate::process::Ending;
use crate::publisher::Tag;
use crate::select::Aim;
use crate::trial::fault;

/// The exit code by which a command skips a release, as for `git bisect run`.
const SKIP: i32 = 125;

pub enum Test {
    /// With none, a miniature is timed.
    Workloads(Vec<Workload>),
    Command(Vec<OsString>),
}

impl Test {
    pub fn digest(&self) -> Sha256 {
        match self {
            Self::Workloads(workloads) => freshness::workload_keys(&Label::made_from("bisect"), workloads).digest(),
            Self::Command(words) => command::digest(words),
        }
    }
}

pub struct Examiner<'a> {
    span: &'a Span,
    test: &'a Test,
    /// The good release, which the others are held to.
    good: Option<Passed<Checked>>,
    /// The workloads with the good release's baselines, which are not stored.
    workloads: Vec<Workload>,
}

/// A grade and its detail.
type Grading = (Grade, String);

impl<'a> Examiner<'a> {
    pub fn new(span: &'a Span, test: &'a Test) -> Self {
        let afresh = |workload: &Workload| Workload { standings: Vec::new(), ..workload.clone() };
        let workloads = if let Test::Workloads(own) = test { own.iter().map(afresh).collect() } else { Vec::new() };
        Self { span, test, good: None, workloads }
    }

    /// `sought` is where the bad release failed, once that is known. Another kind of failure hides the answer.
    pub fn examine(&mut self, effects: &mut RealEffects, tag: &Tag, sought: Option<Stage>) -> Result<Graded> {
        let (grade, detail) = self.grade(effects, tag, sought)?;
        let is_other = sought.zip(grade.stage()).is_some_and(|(sought, found)| sought != found);
        Ok(Graded { tag: tag.clone(), grade: if is_other { Grade::Skipped } else { grade }, detail })
    }

    fn grade(&mut self, effects: &mut RealEffects, tag: &Tag, sought: Option<Stage>) -> Result<Grading> {
        let first = &self.span.tags[0];
        let good = match self.good.take().map_or_else(|| self.check(effects, first), |good| Ok(Ok(good)))? {
            Ok(good) => good,
            Err(grading) if tag == first => return Ok(grading),
            Err((_, why)) => {
                return Err(Error::failed(
                    Cause::UNPROVEN,
                    Problem::NoLongerGood { tag: first.to_string(), reason: why },
                ));
            }
        };
        let grading = match (tag != first).then(|| self.check(effects, tag)).transpose()? {
            None => self.test(effects, None, &good, sought),
            Some(Ok(build)) => self.test(effects, Some(&build), &good, sought),
            Some(Err(grading)) => Ok(grading),
        };
        self.good = Some(good);
        grading
    }

    /// With no `build`, the good release itself is tested.
    fn test(
        &mut self,
        effects: &mut RealEffects,
        build: Option<&Passed<Checked>>,
        good: &Passed<Checked>,
        sought: Option<Stage>,
    ) -> Result<Grading> {
        let new =
            build.into_iter().flat_map(|build| &build.merits.flaws).find(|flaw| !flaw.is_among(&good.merits.flaws));
        let has_only_checks = matches!(self.test, Test::Workloads(own) if own.is_empty());
        match (new, sought) {
            (Some(new), _) if sought.map_or(has_only_checks, |stage| stage == Stage::Checks) => {
                return Ok((Grade::Bad(Stage::Checks, new.cause.clone()), flaw::describe([new])));
            }
            (_, Some(Stage::Checks)) => return Ok((Grade::Good, String::new())),
            _ => {}
        }
        match self.test {
            Test::Command(words) => run_command(effects, words, build, good),
            Test::Workloads(_) => self.run_workloads(effects, build, good, sought),
        }
    }

    fn run_workloads(
        &mut self,
        effects: &mut RealEffects,
        build: Option<&Passed<Checked>>,
        good: &Passed<Checked>,
        sought: Option<Stage>,
    ) -> Result<Grading> {
        let accepted = Vec::from_iter(sought.filter(|stage| *stage != Stage::Speed).map(|_| Cause::SLOWER));
        let miniature = if self.workloads.is_empty() && accepted.is_empty() { effects.miniature()? } else { None };
        let reference = effects.subject(good);
        let subject = effects.subject(build.unwrap_or(good));
        let waivers = Waivers { accepted, ..Waivers::default() };
        let others = Others { active: build.and(Some(&*reference)), ..Others::NONE };
        let mut gate = Gate::new(effects.machine(), &waivers, &*subject, others);
        let mut result = match (build, miniature) {
            (None, _) => gate.refresh(&mut self.workloads).map(drop),
            (Some(_), Some(miniature)) => gate.time_miniature(&miniature, &*reference),
            (Some(_), None) => gate.examine(&mut self.workloads).map(drop),
        };
        if build.is_none()
            && let Some(why) = self.workloads.iter().find_map(Workload::failure)
        {
            result = Err(NotPassed::Held(why.clone()));
        }
        let is_unclear = gate.findings.rows.iter().any(|row| row.name == Name::Speed && row.status == Status::Unknown);
        match result {
            Err(NotPassed::Held(why)) => {
                let stage = if why.cause == Cause::SLOWER { Stage::Speed } else { Stage::Test };
                Ok((Grade::Bad(stage, why.cause.clone()), effects.describe(&why)))
            }
            Ok(()) | Err(NotPassed::Undecided(..)) if is_unclear => {
                Ok((Grade::Skipped, "it could not be timed for sure".into()))
            }
            Ok(()) => Ok((Grade::Good, String::new())),
            Err(NotPassed::Undecided(Doubt::Untried, why)) => Err(engine::undecided(&why, effects.describe(&why))),
            Err(NotPassed::Undecided(_, why)) => Ok((Grade::Skipped, effects.describe(&why))),
            Err(NotPassed::Error(error)) => Err(error),
        }
    }

    /// Gets a release and runs the checks, as `install` would.
    fn check(&self, effects: &mut RealEffects, tag: &Tag) -> Result<Result<Passed<Checked>, Grading>> {
        let situation = effects.situation(Aim::Install)?;
        let backend = self.span.backend;
        let fitting =
            |tag| Ok::<_, Error>(situation.fitting(&effects.offers().assets(&self.span.publisher, tag)?, backend));
        let published = match fitting(tag) {
            Ok(Some(candidate)) => candidate,
            Ok(None) => return Ok(Err((Grade::Skipped, format!("it has no {backend} build for this machine")))),
            Err(error) if error.is_candidates_fault() => return Ok(Err((Grade::Skipped, error.to_string()))),
            Err(error) => return Err(error),
        };
        // An interrupted search needs the good release again.
        let spared = fitting(&self.span.tags[0])?.and_then(|good| good.identity);
        let is_copy =
            |record: &&Record| Some(record.build.identity) == published.identity && record.plan.backend == backend;
        let copy = situation.on_disk().find(is_copy).map(Candidate::kept);
        let attempt = match copy.map(|copy| effects.attempt(&situation, &copy, &[])).transpose()? {
            None | Some(Attempt::Damaged(_)) => effects.attempt(&situation, &published, &[])?,
            Some(attempt) => attempt,
        };
        effects.site.lock.workspace.clear_downloads(spared.as_slice());
        match attempt {
            Attempt::Passed(passed) => Ok(Ok(*passed)),
            Attempt::Rejected(_, reason, checks) if checks.is_empty() => Ok(Err((Grade::Skipped, reason.detail))),
            Attempt::Rejected(_, reason, _) => Ok(Err((Grade::Bad(Stage::Checks, reason.cause), reason.detail))),
            Attempt::Undecided(_, error, _) | Attempt::Unreachable(Some(error)) => Err(error),
            Attempt::Damaged(_) | Attempt::Identified(_) | Attempt::Unreachable(None) => {
                unreachable!("it is a published prebuilt")
            }
        }
    }
}

/// A failure that a bad moment can cause is put to the good release, as any other trial's is.
fn run_command(
    effects: &RealEffects,
    words: &[OsString],
    build: Option<&Passed<Checked>>,
    good: &Passed<Checked>,
) -> Result<Grading> {
    let site = &effects.site;
    let own = build.unwrap_or(good);
    effects.machine().stop_all_services()?;
    let mut circumstances =
        if build.is_some() { Circumstances::HasReference } else { Circumstances::Active { bad_days: 0 } };
    loop {
        let (ending, cause) = command::run(site, words, &own.build)?;
        let detail = format!("the command {ending}");
        match ending {
            Ending::Exited(0) => return Ok((Grade::Good, detail)),
            Ending::Exited(SKIP) => return Ok((Grade::Skipped, detail)),
            _ => {}
        }
        let (cause, fault) = fault::of_command(cause, ending);
        let gpu = evaluate::gpu_load(&Goal::chosen(&site.choices, &site.host, own.candidate.backend)).pressure(0);
        match evaluate::rule(fault, &cause, circumstances, gpu) {
            Ruling::Reject => return Ok((Grade::Bad(Stage::Test, cause), detail)),
            Ruling::RunReference if command::run(site, words, &good.build)?.0.is_success() => {
                circumstances = Circumstances::FailedAlone
            }
            _ => {
                return Err(Error::needs_user(cause, Problem::DoubtfulFailure { detail }).hint(Hint::TryLater));
            }
        }
    }
}
