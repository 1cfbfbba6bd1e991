//! The `agreement` check, which compares the GPU with the CPU on miniatures of today's model families.
//!
//! A case that fails with two different texts is a flaw, and its workarounds are then tried. The check stops early once
//! the GPU has hung twice, or two cases have taken too long.

mod case;
mod questions;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use case::References;

use super::devices::Device;
use super::runner::Runner;
use crate::checks::{Cases, Check, Depth, Fault, Goal, Name, Status};
use crate::domain::facts::Facts;
use crate::domain::flaw::{self, Flaw};
use crate::error::Cause;
use crate::gfx::Backend;
use crate::manifests::agreement::AGREEMENT;
use crate::process::{Limit, pipe};
use crate::progress::{Meter, Progress, Unit};
use crate::text;
use case::{CaseRun, Comparison};

/// A second try uses another text, so that a near tie which fell the other way on a healthy GPU cannot make a flaw.
const TEXTS: [u64; 2] = [1, 2];

enum CaseResult {
    Sound(f64),
    Unknown(String),
    Refused(String),
    Flawed(Flaw),
    /// Something kept the case from being judged, which ends the check.
    Obstacle(Box<Check>),
}

pub fn check(
    runner: &Runner,
    facts: &Facts,
    goal: &Goal,
    devices: &[Device],
    references: &References,
    progress: &dyn Progress,
) -> io::Result<Check> {
    let mut cases = AGREEMENT.chosen_cases();
    if goal.depth == Depth::Everything {
        cases.extend(AGREEMENT.deep_cases());
    }
    let meter = progress.meter("checking that the GPU gives the CPU's answers", Unit::Steps);
    let groups = groups(goal, devices);
    let runs: Vec<_> = cases.iter().map(|case| CaseRun { runner, facts, references, case }).collect();
    let mut case_runner = CaseRunner::default();
    if goal.backend == Backend::Vulkan {
        case_runner.start_together(&runs, groups[0], &*meter)?;
    }
    let mut distances = Vec::new();
    let mut flaws = Vec::new();
    let mut unknown = Vec::new();
    let mut outcome = Cases::default();
    let counted = case_runner.early.len() as u64;
    for (done, run) in (0..).zip(&runs) {
        let case = run.case;
        meter.set(done.max(counted), Some(cases.len() as u64));
        if let Some(why) = case_runner.reason_to_skip(run) {
            unknown.push(format!("{} was not run, as {why}", case.name));
            outcome.unfinished.push(case.name.clone());
            continue;
        }
        match case_runner.examine(run, &groups)? {
            CaseResult::Sound(distance) => {
                progress.detail(&format!("{} lies {distance:.3} from the CPU", case.name));
                distances.push(distance);
                outcome.sound.push(case.name.clone());
            }
            CaseResult::Refused(why) => {
                unknown.push(format!("{} is unknown: {why}", case.name));
                outcome.refused.push(case.name.clone());
            }
            CaseResult::Unknown(why) => {
                unknown.push(format!("{} is unknown: {why}", case.name));
                outcome.unfinished.push(case.name.clone());
            }
            CaseResult::Flawed(flaw) => flaws.push(flaw),
            CaseResult::Obstacle(check) => return Ok(*check),
        }
    }
    meter.set(cases.len() as u64, Some(cases.len() as u64));
    Ok(Check { cases: outcome, ..summarise(&distances, flaws, &unknown) })
}

fn summarise(distances: &[f64], flaws: Vec<Flaw>, unknown: &[String]) -> Check {
    let mut parts = Vec::new();
    let status = if !flaws.is_empty() {
        parts.push(flaw::describe(&flaws));
        Status::Warning
    } else if let Some(farthest) = distances.iter().copied().reduce(f64::max) {
        let cases = if distances.len() == 1 { "1 case lies".into() } else { format!("{} cases lie", distances.len()) };
        parts.push(format!("{cases} within {farthest:.3} of the CPU"));
        Status::Ok
    } else {
        Status::Unknown
    };
    if !unknown.is_empty() {
        parts.push(text::first_few(unknown, "; "));
    }
    let cause = flaws.first().map(|flaw| flaw.cause.clone());
    Check { cause, flaws: Some(flaws), ..Check::new(Name::Agreement, status, parts.join("; ")) }
}

/// Returns the sets of devices to test: one GPU of each kind, or every GPU in a deep check, and then all together.
fn groups<'a>(goal: &Goal, devices: &'a [Device]) -> Vec<&'a [Device]> {
    let topology = &goal.host.topology;
    let places = topology.select(&goal.gpus);
    let mut seen = Vec::new();
    let mut groups = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        let kind = match places.get(index) {
            // Only ROCm's devices are known to be in the host's own order.
            Some(place) if goal.backend == Backend::Rocm => topology.gpus[*place].target_name(),
            _ => device.description.clone(),
        };
        if goal.depth == Depth::Everything || !seen.contains(&kind) {
            groups.push(std::slice::from_ref(device));
        }
        seen.push(kind);
    }
    if devices.len() > 1 {
        groups.push(devices);
    }
    groups
}

#[derive(Default)]
struct CaseRunner {
    /// The first comparison of each case that was run ahead of its turn, by the case's name.
    early: HashMap<String, Comparison>,
    hangs: usize,
    too_slow: usize,
}

impl CaseRunner {
    /// The check does not go on hanging the GPU, because a hang or a reset can take a desktop with it.
    fn reason_to_stop(&self) -> Option<&'static str> {
        if self.hangs >= 2 {
            Some("the GPU hung twice")
        } else if self.too_slow >= 2 {
            Some("two cases took too long")
        } else {
            None
        }
    }

    /// A case that has run ahead is never skipped, since its result is there already.
    fn reason_to_skip(&self, run: &CaseRun) -> Option<&'static str> {
        if self.early.contains_key(&run.case.name) { None } else { self.reason_to_stop() }
    }

    /// Runs several cases at once, because Vulkan compiles each shader on one core when it is first needed. A case that
    /// fails here is run again alone.
    fn start_together(&mut self, runs: &[CaseRun], devices: &[Device], meter: &dyn Meter) -> io::Result<()> {
        let lanes = (std::thread::available_parallelism().map_or(1, usize::from) / 2).min(8);
        if lanes < 2 {
            return Ok(());
        }
        let has_failed = AtomicBool::new(false);
        let done = AtomicU64::new(0);
        let comparisons = pipe::try_map_on(lanes, runs, |run| {
            let comparison = (!has_failed.load(Relaxed)).then(|| run.compare(devices, &[], TEXTS[0])).transpose()?;
            match comparison {
                Some(Comparison::Fails(_) | Comparison::TooSlow) | None => has_failed.store(true, Relaxed),
                _ => meter.set(done.fetch_add(1, Relaxed) + 1, Some(runs.len() as u64)),
            }
            io::Result::Ok(comparison)
        })?;
        for (run, comparison) in comparisons {
            match comparison {
                Some(Comparison::Fails(check)) => self.hangs = self.hangs.max(is_hang(&check).into()),
                Some(Comparison::TooSlow) | None => {}
                Some(comparison) => {
                    self.early.insert(run.case.name.clone(), comparison);
                }
            }
        }
        Ok(())
    }

    fn examine(&mut self, run: &CaseRun, groups: &[&[Device]]) -> io::Result<CaseResult> {
        let mut farthest = 0f64;
        for devices in groups {
            match self.examine_on(run, devices)? {
                CaseResult::Sound(distance) => farthest = farthest.max(distance),
                result => return Ok(result),
            }
        }
        Ok(CaseResult::Sound(farthest))
    }

    fn examine_on(&mut self, run: &CaseRun, devices: &[Device]) -> io::Result<CaseResult> {
        let mut failure = None;
        for text in TEXTS {
            match self.reason_to_skip(run) {
                // The other hang was this case's too, when it ran beside the others.
                Some(_) if failure.as_deref().is_some_and(is_hang) => break,
                Some(why) => return Ok(CaseResult::Unknown(why.into())),
                None => {}
            }
            match self.compare(run, devices, &[], text)? {
                Comparison::Agrees(distance) => return Ok(CaseResult::Sound(distance)),
                Comparison::Unknown(_) if text == TEXTS[0] => {}
                Comparison::Unknown(why) => return Ok(CaseResult::Refused(why)),
                Comparison::TooSlow => return Ok(CaseResult::Unknown("it takes too long to tell".into())),
                Comparison::Fails(check) if may_be_a_flaw(&check) => failure = Some(check),
                Comparison::Fails(check) => return Ok(CaseResult::Obstacle(check)),
            }
        }
        let (cause, detail) = failure
            .and_then(|check| Some((check.cause?, check.detail.to_string())))
            .unwrap_or((Cause::UNKNOWN, String::new()));
        let mut workaround = None;
        for arguments in run.case.workarounds() {
            if workaround.is_none()
                && self.reason_to_stop().is_none()
                && matches!(self.compare(run, devices, &arguments, TEXTS[1])?, Comparison::Agrees(_))
            {
                workaround = Some(arguments);
            }
        }
        Ok(CaseResult::Flawed(Flaw { case: run.case.name.clone(), cause, detail, workaround }))
    }

    fn compare(&mut self, run: &CaseRun, devices: &[Device], extra: &[String], text: u64) -> io::Result<Comparison> {
        let comparison = match self.early.remove(&run.case.name) {
            Some(early) => early,
            None => run.compare(devices, extra, text)?,
        };
        self.too_slow += usize::from(matches!(comparison, Comparison::TooSlow));
        self.hangs += usize::from(matches!(&comparison, Comparison::Fails(check) if is_hang(check)));
        Ok(comparison)
    }
}

/// Running out of memory is never a flaw, and neither is a crash that a `ulimit` could explain.
fn may_be_a_flaw(check: &Check) -> bool {
    check.cause == Some(Cause::GARBAGE_OUTPUT)
        || (Limit::tight().is_none() && (check.fault == Some(Fault::Build) || is_hang(check)))
}

fn is_hang(check: &Check) -> bool {
    check.fault == Some(Fault::Transient) && check.cause.as_ref().is_some_and(Cause::is_hang)
}
