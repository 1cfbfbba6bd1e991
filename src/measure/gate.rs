//! Holds a candidate to what the user has: it must run their work, as rightly and as fast.

use super::contender::{Contender, Job};
use super::speed::{self, Finding, MOST_ROUNDS, Turn};
use crate::cause::Cause;
use crate::checks::model::{self, Reading, Sitting};
use crate::checks::{Check, Fault, Name, Status};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::process;
use crate::progress::Progress;

pub struct Gate<'a> {
    pub candidate: &'a Contender,
    /// The build that works today, if there is one.
    pub reference: Option<&'a Contender>,
    /// The objections that do not count.
    pub waived: &'a [Cause],
    pub host: &'a Host,
    /// Whether another program has the GPU's memory.
    pub is_gpu_taken: &'a dyn Fn() -> bool,
    pub progress: &'a dyn Progress,
}

impl Gate<'_> {
    /// A row that blocks is an objection. An error is a bad moment.
    pub fn examine(&self, job: &Job) -> Result<Vec<Check>> {
        let rows = self.rows(job)?.into_iter();
        Ok(rows.map(|check| Check { detail: format!("{} {}", job.name, check.detail), ..check }).collect())
    }

    /// Only its speed.
    pub fn time(&self, job: &Job) -> Result<Option<Check>> {
        let check = self
            .reference
            .map(|reference| self.take_turns(job, reference, Vec::new(), Vec::new()))
            .transpose()?
            .flatten();
        Ok(check.map(|check| Check { detail: format!("{} {}", job.name, check.detail), ..check }))
    }

    fn rows(&self, job: &Job) -> Result<Vec<Check>> {
        let Some(reference) = self.reference else { return self.alone(job).map(|check| vec![check]) };
        let before = match reference.sit(job, Reading::Fresh, self.progress)? {
            Ok(before) if before.is_off_gpu && (self.is_gpu_taken)() => return Err(no_room(job)),
            Ok(before) => before,
            Err(check) => {
                self.require_good_moment(job, &check)?;
                return Ok(vec![blocks_nothing(&format!("fails on {} too", reference.name), &check)]);
            }
        };
        let reading = Reading::Of(&before.distributions.tokens);
        let mut after = self.candidate.sit(job, reading, self.progress)?;
        if after.as_ref().is_err_and(|check| check.fault > Some(Fault::Build)) {
            // The reference has just passed, so it is the witness.
            after = self.candidate.sit(job, reading, self.progress)?;
            if after.is_err()
                && let Err(check) = reference.sit(job, Reading::None, self.progress)?
            {
                return Err(undecided(job, &check));
            }
        }
        let after = match after {
            Ok(after) => after,
            Err(check) => return self.failure(job, *check).map(|check| vec![check]),
        };
        let output = self.compare_output(job, reference, &before, &after)?;
        let speed = if output.blocks() {
            None
        } else {
            self.take_turns(job, reference, vec![before.speeds], vec![after.speeds])?
        };
        Ok([output].into_iter().chain(speed).collect())
    }

    fn alone(&self, job: &Job) -> Result<Check> {
        match self.candidate.sit(job, Reading::Fresh, self.progress)? {
            Ok(sitting) if sitting.is_off_gpu && (self.is_gpu_taken)() => Err(no_room(job)),
            Ok(sitting) => {
                model::against_cpu(&self.candidate.subject, &self.candidate.arguments(job), &sitting, &self.host.root)
            }
            Err(check)
                if check.cause.as_ref().is_some_and(|cause| OF_THE_MODEL.contains(cause))
                    || model::lack_of_mtp(&job.arguments).is_some() =>
            {
                Ok(blocks_nothing("cannot run on any build", &check))
            }
            Err(check) if check.cause == Some(Cause::OUT_OF_VRAM) && (self.is_gpu_taken)() => Err(no_room(job)),
            Err(check) => self.failure(job, *check),
        }
    }

    fn compare_output(&self, job: &Job, reference: &Contender, before: &Sitting, after: &Sitting) -> Result<Check> {
        let (name, Contender { subject, .. }) = (&reference.name, self.candidate);
        if after.is_off_gpu && !before.is_off_gpu {
            return Ok(Check::failed(Name::Model, Cause::SILENT_CPU_FALLBACK, "runs with no weights on the GPU"));
        }
        let Some(distance) = after.distributions.distance(&before.distributions) else {
            return Ok(Check::new(
                Name::Model,
                Status::Unknown,
                "runs, but the server tells no probabilities to compare",
            ));
        };
        if distance.is_near() {
            return Ok(Check::ok(Name::Model, format!("lies {distance} from {name}")));
        }
        let differs = format!("lies {distance} from {name}");
        self.progress.step(&format!("{} {differs}; asking the CPU which is right", job.name));
        let on_cpu = subject.arbitrate(&self.candidate.arguments(job), after, &self.host.root)?;
        let from_cpu = |sitting: &Sitting| sitting.distributions.distance(on_cpu.as_ref().ok()?);
        Ok(match from_cpu(after).zip(from_cpu(before)) {
            Some((own, _)) if own.is_near() => {
                Check::ok(Name::Model, format!("{differs}, and agrees with its own CPU ({own})"))
            }
            Some((own, theirs)) if theirs.is_near() || own > theirs => Check::failed(
                Name::Model,
                Cause::GARBAGE_OUTPUT,
                format!("comes out wrong: it {differs}, and {own} from its own CPU"),
            ),
            Some((own, _)) => Check::new(
                Name::Model,
                Status::Warning,
                format!("lies {own} from the CPU, and blocks nothing, as {name} lies farther"),
            ),
            None => self.objection(
                Name::Model,
                Cause::OUTPUT_CHANGED,
                format!("{differs}, and nothing tells which is right: {}", on_cpu.err().unwrap_or_default()),
            ),
        })
    }

    /// Stops as soon as the answer is clear.
    fn take_turns(
        &self,
        job: &Job,
        reference: &Contender,
        mut before: Vec<Turn>,
        mut after: Vec<Turn>,
    ) -> Result<Option<Check>> {
        if self.waived.contains(&Cause::SLOWER) {
            return Ok(None);
        }
        let unknown =
            |why: String| Some(Check::new(Name::Speed, Status::Unknown, format!("could not be timed for sure: {why}")));
        loop {
            match speed::compare(&before, &after, job.allowed) {
                Finding::AsFast(words) => return Ok(Some(Check::ok(Name::Speed, format!("runs its {words}")))),
                Finding::Slower(words) => {
                    return Ok(Some(Check::failed(
                        Name::Speed,
                        Cause::SLOWER,
                        format!("runs its {words} on {}", reference.name),
                    )));
                }
                Finding::Unclear(words) if after.len() >= MOST_ROUNDS => return Ok(unknown(words)),
                Finding::Unclear(_) => {}
            }
            for (contender, turns) in [(reference, &mut before), (self.candidate, &mut after)] {
                match contender.sit(job, Reading::None, self.progress)? {
                    Ok(sitting) => turns.push(sitting.speeds),
                    Err(check) if check.fault > Some(Fault::Build) => return Err(undecided(job, &check)),
                    Err(check) => return Ok(unknown(format!("on {}, {}", contender.name, check.detail))),
                }
            }
        }
    }

    fn objection(&self, name: Name, cause: Cause, detail: String) -> Check {
        Check::new(name, if self.waived.contains(&cause) { Status::Warning } else { Status::Failed }, detail)
            .because(cause)
    }

    fn failure(&self, job: &Job, check: Check) -> Result<Check> {
        if check.fault > Some(Fault::Passing) || process::Limit::tight().is_some() {
            return Err(undecided(job, &check));
        }
        Ok(Check { detail: format!("fails: {}", check.detail), ..check })
    }

    /// A model that does not fit on an idle GPU never will.
    fn require_good_moment(&self, job: &Job, check: &Check) -> Result<()> {
        let never_fits = check.cause == Some(Cause::OUT_OF_VRAM) && !(self.is_gpu_taken)();
        if (check.fault == Some(Fault::Build) || never_fits) && process::Limit::tight().is_none() {
            Ok(())
        } else {
            Err(undecided(job, check))
        }
    }
}

/// What lies with the model file alone.
const OF_THE_MODEL: [Cause; 2] = [Cause::MISSING_MODEL, Cause::CORRUPT_MODEL];

fn blocks_nothing(why: &str, check: &Check) -> Check {
    Check {
        cause: check.cause.clone(),
        ..Check::new(Name::Model, Status::Warning, format!("{why}, so it blocks nothing: {}", check.detail))
    }
}

pub fn undecided(job: &Job, check: &Check) -> Error {
    let cause = check.cause.clone().unwrap_or(Cause::UNKNOWN);
    let hint = if cause == Cause::OUT_OF_VRAM { Hint::FreeGpu } else { Hint::TryLater };
    Error::needs_user(cause, format!("{} could not be tried: {}", job.name, check.detail)).hint(hint)
}

fn no_room(job: &Job) -> Error {
    undecided(job, &Check::failed(Name::Model, Cause::OUT_OF_VRAM, "the GPU has no room for it"))
}
