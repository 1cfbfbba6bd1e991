//! The `agreement` check: do miniatures of today's model families give the CPU's logits on the GPU?

mod case;
mod questions;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use case::References;

use super::devices::Device;
use super::flaw::{self, Flaw};
use super::runner::Runner;
use super::{Check, Depth, Facts, Fault, Goal, Name, Status};
use crate::cause::Cause;
use crate::gfx::Backend;
use crate::manifests::agreement::AGREEMENT;
use crate::process::Limit;
use crate::progress::{Meter, Progress, Unit};
use crate::{pipe, text};
use case::{Reading, Sitting};

/// A second try uses another text, so that a near tie which fell the other way on a healthy GPU cannot make a flaw.
const TEXTS: [u64; 2] = [1, 2];

enum Finding {
    Sound(f64),
    Unknown(String),
    Flawed(Flaw),
    /// No verdict on the case, and the check ends.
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
    let cases =
        [AGREEMENT.cases.clone(), if goal.depth == Depth::Everything { AGREEMENT.deep_cases() } else { Vec::new() }]
            .concat();
    let (meter, groups) = (progress.meter("comparing model families with the CPU", Unit::Steps), groups(goal, devices));
    let sittings: Vec<_> = cases.iter().map(|case| Sitting { runner, facts, references, case }).collect();
    let mut examiner = Examiner::default();
    if goal.backend == Backend::Vulkan {
        examiner.start_together(&sittings, groups[0], &*meter)?;
    }
    let (mut distances, mut flaws, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    let counted = examiner.early.len() as u64;
    for (done, sitting) in (0..).zip(&sittings) {
        let case = sitting.case;
        meter.set(done.max(counted), Some(cases.len() as u64));
        if let Some(why) = examiner.reason_to_stop().filter(|_| !examiner.early.contains_key(&case.name)) {
            unknown.push(format!("{} was not run, as {why}", case.name));
            continue;
        }
        match examiner.examine(sitting, &groups)? {
            Finding::Sound(distance) => {
                progress.detail(&format!("{} lies {distance:.3} from the CPU", case.name));
                distances.push(distance);
            }
            Finding::Unknown(why) => unknown.push(format!("{} is unknown: {why}", case.name)),
            Finding::Flawed(flaw) => flaws.push(flaw),
            Finding::Obstacle(check) => return Ok(*check),
        }
    }
    meter.set(cases.len() as u64, Some(cases.len() as u64));
    let farthest = distances.iter().copied().reduce(f64::max);
    let (status, summary) = match (&flaws[..], farthest) {
        ([_, ..], _) => (Status::Warning, Some(flaw::describe(&flaws))),
        ([], Some(farthest)) => {
            (Status::Ok, Some(format!("{} cases lie within {farthest:.3} of the CPU", distances.len())))
        }
        ([], None) => (Status::Unknown, None),
    };
    let detail =
        text::join(summary.into_iter().chain((!unknown.is_empty()).then(|| text::first_few(&unknown, "; "))), "; ");
    Ok(Check {
        cause: flaws.first().map(|flaw| flaw.cause.clone()),
        flaws: Some(flaws),
        ..Check::new(Name::Agreement, status, detail)
    })
}

/// One GPU of each target, or each GPU, and then all together.
fn groups<'a>(goal: &Goal, devices: &'a [Device]) -> Vec<&'a [Device]> {
    let (topology, mut seen) = (&goal.host.topology, Vec::new());
    let places = topology.select(&goal.gpus);
    let mut groups = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        // Only ROCm's devices are known to be in the host's own order.
        let kind = places
            .get(index)
            .filter(|_| goal.backend == Backend::Rocm)
            .map_or(device.description.clone(), |place| topology.gpus[*place].target_name());
        if goal.depth == Depth::Everything || !seen.contains(&kind) {
            groups.push(std::slice::from_ref(device));
        }
        seen.push(kind);
    }
    groups.extend((devices.len() > 1).then_some(devices));
    groups
}

#[derive(Default)]
struct Examiner {
    /// First readings that were taken ahead, by case.
    early: HashMap<String, Reading>,
    hangs: usize,
    too_slow: usize,
}

impl Examiner {
    /// A hang or a reset can take a desktop with it.
    fn reason_to_stop(&self) -> Option<&'static str> {
        let hung = (self.hangs >= 2).then_some("the GPU hung twice");
        hung.or((self.too_slow >= 2).then_some("two cases took too long"))
    }

    /// Vulkan compiles each shader when it is first needed, on one core, so spare cores take several cases at once. What
    /// fails in such a crowd is asked again alone.
    fn start_together(&mut self, sittings: &[Sitting], devices: &[Device], meter: &dyn Meter) -> io::Result<()> {
        let lanes = (std::thread::available_parallelism().map_or(1, usize::from) / 2).min(8);
        if lanes < 2 {
            return Ok(());
        }
        let (has_failed, done) = (AtomicBool::new(false), AtomicU64::new(0));
        let readings = pipe::try_map_on(lanes, sittings, |sitting| {
            let reading = (!has_failed.load(Relaxed)).then(|| sitting.compare(devices, &[], TEXTS[0])).transpose()?;
            match reading {
                Some(Reading::Fails(_) | Reading::TooSlow) | None => has_failed.store(true, Relaxed),
                _ => meter.set(done.fetch_add(1, Relaxed) + 1, Some(sittings.len() as u64)),
            }
            io::Result::Ok(reading)
        })?;
        for (sitting, reading) in readings {
            match reading {
                Some(Reading::Fails(check)) => self.hangs = self.hangs.max(is_hang(&check).into()),
                Some(Reading::TooSlow) | None => {}
                Some(reading) => _ = self.early.insert(sitting.case.name.clone(), reading),
            }
        }
        Ok(())
    }

    fn examine(&mut self, sitting: &Sitting, groups: &[&[Device]]) -> io::Result<Finding> {
        let mut farthest = 0f64;
        for devices in groups {
            match self.examine_on(sitting, devices)? {
                Finding::Sound(distance) => farthest = farthest.max(distance),
                finding => return Ok(finding),
            }
        }
        Ok(Finding::Sound(farthest))
    }

    fn examine_on(&mut self, sitting: &Sitting, devices: &[Device]) -> io::Result<Finding> {
        let mut failure = None;
        for text in TEXTS {
            match self.reason_to_stop().filter(|_| !self.early.contains_key(&sitting.case.name)) {
                // The other hang was this case's too, in the crowd.
                Some(_) if failure.as_deref().is_some_and(is_hang) => break,
                Some(why) => return Ok(Finding::Unknown(why.into())),
                None => {}
            }
            match self.compare(sitting, devices, &[], text)? {
                Reading::Agrees(distance) => return Ok(Finding::Sound(distance)),
                Reading::Unknown(why) => return Ok(Finding::Unknown(why)),
                Reading::TooSlow => return Ok(Finding::Unknown("it takes too long to tell".into())),
                Reading::Fails(check) if may_be_a_flaw(&check) => failure = Some(check),
                Reading::Fails(check) => return Ok(Finding::Obstacle(check)),
            }
        }
        let (cause, detail) =
            failure.and_then(|check| Some((check.cause?, check.detail))).unwrap_or((Cause::UNKNOWN, String::new()));
        let mut workaround = None;
        for arguments in sitting.case.workarounds() {
            if workaround.is_none()
                && self.reason_to_stop().is_none()
                && matches!(self.compare(sitting, devices, &arguments, TEXTS[1])?, Reading::Agrees(_))
            {
                workaround = Some(arguments);
            }
        }
        Ok(Finding::Flawed(Flaw { case: sitting.case.name.clone(), cause, detail, workaround }))
    }

    fn compare(&mut self, sitting: &Sitting, devices: &[Device], extra: &[String], text: u64) -> io::Result<Reading> {
        let reading =
            self.early.remove(&sitting.case.name).map_or_else(|| sitting.compare(devices, extra, text), Ok)?;
        self.too_slow += usize::from(matches!(reading, Reading::TooSlow));
        self.hangs += usize::from(matches!(&reading, Reading::Fails(check) if is_hang(check)));
        Ok(reading)
    }
}

/// Running out of memory never is, nor a crash that a `ulimit` could explain.
fn may_be_a_flaw(check: &Check) -> bool {
    check.cause == Some(Cause::GARBAGE_OUTPUT)
        || (Limit::tight().is_none() && (check.fault == Some(Fault::Build) || is_hang(check)))
}

fn is_hang(check: &Check) -> bool {
    check.fault == Some(Fault::Passing) && check.cause.as_ref().is_some_and(Cause::is_hang)
}
