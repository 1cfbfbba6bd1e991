//! `tune`: other builds and then other settings meet the best so far, one by one. Nothing is changed.

mod rivals;
pub mod tweaks;

use std::time::{Duration, Instant};

use rivals::Rival;
pub use rivals::Route;
use tweaks::Conditions;

use crate::domain::baseline::Baseline;
use crate::domain::build::Record;
use crate::domain::candidate::Candidate;
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::script::Job;
use crate::domain::workload::Workload;
use crate::engine::{self, Attempt, Checked, Context, Effects, Passed, RealEffects, gpu_users};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{Contender, Machine, NotPassed, contest};
use crate::gfx::Backend;
use crate::manifests::tuning::Tweak;
use crate::select::Aim;
use crate::trial::subject::Subject;

/// One way of running the workload.
#[derive(Clone)]
pub struct Row {
    pub build: Candidate,
    /// `None` for the active build.
    pub route: Option<Route>,
    /// The settings in which it differs from the owner's line.
    pub tweaks: Vec<&'static Tweak>,
    /// Against the owner's line on the active build. `None` if it was not timed.
    pub speedup: Option<f64>,
    /// Why it lost.
    pub loss: Option<Objection>,
}

pub struct Search {
    pub job: Job,
    pub time: Duration,
    /// Whether the winner's archive is kept, because it is about to be installed.
    pub keeps_download: bool,
}

/// The best so far.
struct Best {
    /// Its place among the rows.
    place: usize,
    subject: Box<dyn Subject>,
    workload: Workload,
    baseline: Baseline,
    conditions: Conditions,
    /// Holds the files of a build that is not in the store. They go when another build wins.
    _staged: Option<Box<Passed<Checked>>>,
}

struct Tuner<'a> {
    effects: RealEffects<'a>,
    search: &'a Search,
    rows: Vec<Row>,
    began: Instant,
    /// How long the last contender took.
    pace: Duration,
}

/// The first row is the workload as it is, and the one row with no loss is the best.
pub fn tune(context: &Context, workload: &Workload, search: &Search) -> Result<Vec<Row>> {
    let store = context.store;
    let active = store.active()?;
    let host = store.host()?;
    let choices = store.choices()?.unwrap_or_default().on(&host);
    let rivals = rivals::find(context, &host, &active, &choices)?;
    let first =
        Row { build: Candidate::kept(&active), route: None, tweaks: Vec::new(), speedup: Some(1.0), loss: None };
    let effects = RealEffects::begin(context, host, choices)?;
    let mut tuner = Tuner { effects, search, rows: vec![first], began: Instant::now(), pace: Duration::ZERO };
    let result = tuner.run(&active, workload, rivals);

    let Tuner { mut effects, rows, .. } = tuner;
    if let Some(best) = rows.iter().find(|row| row.loss.is_none() && search.keeps_download) {
        effects.postpone(&best.build);
    }
    effects.clear_downloads();
    result.and(effects.access.close(&effects.site.lock)).map_err(|error| gpu_users::name(error, &effects.site.host))?;
    Ok(rows)
}

impl Tuner<'_> {
    fn run(&mut self, active: &Record, workload: &Workload, rivals: Vec<Rival>) -> Result<()> {
        let subject = self
            .effects
            .kept_subject(active)
            .filter(|_| active.failure.is_none())
            .ok_or_else(|| Error::needs_user(Cause::UNPROVEN, Problem::NothingToBeat).hint(Hint::Repair))?;
        let conditions = self.conditions(active.plan.backend, &active.facts, workload);
        self.announce(workload, &rivals, conditions);
        let baseline = contest::baseline_of(Contender { machine: &self.effects.access, workload, build: &*subject });
        let baseline = baseline.map_err(|why| self.error(why, workload))?;
        let mut best = Best { place: 0, subject, workload: workload.clone(), baseline, conditions, _staged: None };
        for rival in rivals {
            self.try_build(&mut best, rival)?;
        }
        for tweak in tweaks::all() {
            // Going back to what the owner had, or to another setting that has lost, would show nothing new.
            if tweaks::applies(tweak, &best.workload.line, best.conditions)
                && tweaks::applies(tweak, &workload.line, best.conditions)
            {
                self.try_setting(&mut best, tweak)?;
            }
        }
        Ok(())
    }

    fn announce(&self, workload: &Workload, rivals: &[Rival], conditions: Conditions) {
        let settings = tweaks::all().filter(|tweak| tweaks::applies(tweak, &workload.line, conditions)).count();
        // A contender that wins takes about as long as five whole runs.
        let estimate = workload.measured().map(|run| run.seconds * 5.0 * (rivals.len() + settings) as f64);
        self.effects.access.tell(Event::Tuning {
            workload: workload.name.clone(),
            builds: rivals.len(),
            settings,
            download_bytes: rivals.iter().filter_map(|rival| rival.download_size(self.effects.site.context)).sum(),
            seconds: estimate.map_or(u64::MAX, |seconds| seconds as u64).min(self.search.time.as_secs()),
            stops_services: self.effects.access.manager.is_running(),
        });
    }

    fn try_build(&mut self, best: &mut Best, Rival { candidate, route }: Rival) -> Result<()> {
        let row = Row { build: candidate, route: Some(route), ..self.rows[best.place].clone() };
        if self.is_out_of_time(&row) {
            return Ok(());
        }
        let passed = match self.check(&row)? {
            Ok(passed) => passed,
            Err(why) => {
                self.rows.push(Row { speedup: None, loss: Some(why), ..row });
                return Ok(());
            }
        };
        let subject = self.effects.subject(&passed);
        if let Some(baseline) = self.meet(best, &*subject, &best.workload.clone(), row)? {
            let conditions = self.conditions(passed.candidate.backend, passed.build.proven.facts(), &best.workload);
            let workload = best.workload.clone();
            *best = Best { place: self.rows.len() - 1, subject, workload, baseline, conditions, _staged: Some(passed) };
        }
        Ok(())
    }

    /// Gets the build and runs the checks. Returns why it is of no use, if that is so.
    fn check(&mut self, row: &Row) -> Result<Result<Box<Passed<Checked>>, Objection>> {
        self.effects.site.choices = match &row.route {
            Some(Route::Choices(choices)) => (**choices).clone(),
            _ => row.build.record().map(|record| record.choices.clone()).unwrap_or_default(),
        };
        let situation = self.effects.situation(Aim::Install)?;
        let lost = |cause, detail| Objection::new(cause, [Evidence::Failed { question: None, detail }]);
        Ok(match self.effects.attempt(&situation, &row.build, &[])? {
            Attempt::Passed(passed) => Ok(passed),
            Attempt::Rejected(_, reason, _) => Err(lost(reason.cause, reason.detail)),
            Attempt::Undecided(_, error, _) | Attempt::Unreachable(Some(error)) => {
                Err(lost(error.cause.clone(), error.to_string()))
            }
            Attempt::Damaged(check) => Err(lost(Cause::MODIFIED_FILES, check.detail.to_string())),
            Attempt::Identified(_) | Attempt::Unreachable(None) => {
                Err(lost(Cause::UNTRIED, "its files could not be had".into()))
            }
        })
    }

    fn try_setting(&mut self, best: &mut Best, tweak: &'static Tweak) -> Result<()> {
        let mut row = self.rows[best.place].clone();
        row.tweaks.push(tweak);
        if self.is_out_of_time(&row) {
            return Ok(());
        }
        let workload = Workload { line: tweaks::with(&best.workload.line, tweak), ..best.workload.clone() };
        if let Some(baseline) = self.meet(best, &*best.subject, &workload, row)? {
            best.place = self.rows.len() - 1;
            best.workload = workload;
            best.baseline = baseline;
        }
        Ok(())
    }

    /// Adds the contender's row. Returns its baseline if it has won.
    fn meet(&mut self, best: &Best, build: &dyn Subject, workload: &Workload, row: Row) -> Result<Option<Baseline>> {
        let machine = &self.effects.access;
        let began = Instant::now();
        let words = tweaks::words(&row.tweaks).join(" ");
        machine.reporter.working(format!("timing {} {words}", row.build.title()).trim_end());
        let champion = Contender { machine, workload: &best.workload, build: &*best.subject };
        let challenge =
            contest::challenge(champion, &best.baseline, Contender { machine, workload, build }, self.search.job);
        let challenge = challenge.map_err(|why| self.error(why, workload))?;
        self.pace = began.elapsed();
        let speedup =
            challenge.times.zip(self.rows[best.place].speedup).map(|(times, so_far)| times.speedup() * so_far);
        self.rows.push(Row { speedup, loss: challenge.outcome.as_ref().err().cloned(), ..row });
        if challenge.outcome.is_ok() {
            self.rows[best.place].loss = Some(Objection::new(Cause::SLOWER, []));
        }
        Ok(challenge.outcome.ok())
    }

    /// Adds a row for a contender that there is no time for.
    fn is_out_of_time(&mut self, row: &Row) -> bool {
        let is_late = self.began.elapsed() + self.pace > self.search.time;
        if is_late {
            self.rows.push(Row { speedup: None, loss: Some(Objection::new(Cause::UNTRIED, [])), ..row.clone() });
        }
        is_late
    }

    fn conditions(&self, backend: Backend, facts: &crate::domain::facts::Facts, workload: &Workload) -> Conditions {
        let site = &self.effects.site;
        let settings = workload.line.settings();
        let is_on_gpu = backend != Backend::Cpu && !settings.asks_for_no_gpu();
        Conditions {
            backend,
            amd_gpus: if is_on_gpu { site.host.topology.select(&site.choices.gpus).len() } else { 0 },
            can_draft: facts.provides(&"mtp".into()) && tweaks::has_mtp_layers(&settings),
        }
    }

    /// The error for a workload that does not run as it is.
    fn error(&self, not_passed: NotPassed, workload: &Workload) -> Error {
        let words = |why: &Objection| self.effects.describe(&why.clone().of(workload));
        match not_passed {
            NotPassed::Held(why) => Error::failed(why.cause.clone(), words(&why)).hint(Hint::Repair),
            NotPassed::Undecided(_, why) => engine::undecided(&why.clone().of(workload), words(&why)),
            NotPassed::Error(error) => error,
        }
    }
}
