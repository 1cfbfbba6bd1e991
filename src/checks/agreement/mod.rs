//! The `agreement` check: do miniatures of today's model families give the CPU's logits on the GPU?

mod case;
mod questions;

use std::io;

pub use case::References;

use super::devices::Device;
use super::flaw::{self, Flaw};
use super::runner::Runner;
use super::{Check, Depth, Facts, Fault, Goal, Name, Status};
use crate::cause::Cause;
use crate::gfx::Backend;
use crate::manifests::agreement::AGREEMENT;
use crate::process::Limit;
use crate::progress::{Progress, Unit};
use crate::text;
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
    references: &mut References,
    progress: &dyn Progress,
) -> io::Result<Check> {
    let cases =
        [AGREEMENT.cases.clone(), if goal.depth == Depth::Everything { AGREEMENT.deep_cases() } else { Vec::new() }]
            .concat();
    let (meter, groups) = (progress.meter("comparing model families with the CPU", Unit::Steps), groups(goal, devices));
    let mut examiner = Examiner { references, hangs: 0 };
    let (mut distances, mut flaws, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for (done, case) in (0..).zip(&cases) {
        meter.set(done, Some(cases.len() as u64));
        if examiner.must_stop() {
            unknown.push(format!("the last {} cases were not run, as the GPU hung twice", cases.len() as u64 - done));
            break;
        }
        match examiner.examine(&Sitting { runner, facts, case }, &groups)? {
            Finding::Sound(distance) => {
                progress.detail(&format!("{} lies {distance:.3} from the CPU", case.name));
                distances.push(distance);
            }
            Finding::Unknown(why) => unknown.push(format!("{} is unknown: {why}", case.name)),
            Finding::Flawed(flaw) => flaws.push(flaw),
            Finding::Obstacle(check) => return Ok(*check),
        }
        meter.set(done + 1, Some(cases.len() as u64));
    }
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

struct Examiner<'a> {
    references: &'a mut References,
    hangs: usize,
}

impl Examiner<'_> {
    /// A hang or a reset can take a desktop with it.
    fn must_stop(&self) -> bool {
        self.hangs >= 2
    }

    fn examine(&mut self, sitting: &Sitting, groups: &[&[Device]]) -> io::Result<Finding> {
        sitting.write_model()?;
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
            if self.must_stop() {
                return Ok(Finding::Unknown("the GPU hung".into()));
            }
            match self.compare(sitting, devices, &[], text)? {
                Reading::Agrees(distance) => return Ok(Finding::Sound(distance)),
                Reading::Unknown(why) => return Ok(Finding::Unknown(why)),
                Reading::Fails(check) if may_be_a_flaw(&check) => failure = Some(check),
                Reading::Fails(check) => return Ok(Finding::Obstacle(check)),
            }
        }
        let (cause, detail) =
            failure.and_then(|check| Some((check.cause?, check.detail))).unwrap_or((Cause::UNKNOWN, String::new()));
        let mut workaround = None;
        for arguments in sitting.case.workarounds() {
            if workaround.is_none()
                && !self.must_stop()
                && matches!(self.compare(sitting, devices, &arguments, TEXTS[1])?, Reading::Agrees(_))
            {
                workaround = Some(arguments);
            }
        }
        Ok(Finding::Flawed(Flaw { case: sitting.case.name.clone(), cause, detail, workaround }))
    }

    fn compare(&mut self, sitting: &Sitting, devices: &[Device], extra: &[String], text: u64) -> io::Result<Reading> {
        let reading = sitting.compare(self.references, devices, extra, text)?;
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
