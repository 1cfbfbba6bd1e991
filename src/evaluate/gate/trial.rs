//! One build and one workload: the steps that taking a baseline and meeting one share.

use super::files::{self, Files};
use crate::checks::Fault;
use crate::domain::answers::{self, Answers, Question};
use crate::domain::baseline::Baseline;
use crate::domain::build::{self, Day};
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, NoCpu, Objection, Reference};
use crate::domain::workload::Workload;
use crate::error::{Cause, Error, Result};
use crate::evaluate::verdict::{Ruling, Standing, rule};
use crate::host::{GpuLoad, Pressure};
use crate::trial::subject::{Request, RunResult, ServerRun, Subject};

/// What the gate needs of the world, besides the builds.
pub trait Machine {
    /// The workload's files as they are now, or why they cannot be used.
    fn inspect(&self, workload: &Workload) -> Result<Files, Objection> {
        files::inspect(workload)
    }

    /// Stops the user's own server, if gfxup may.
    fn make_room(&self) -> Result<()> {
        Ok(())
    }

    fn today(&self) -> Day {
        build::today()
    }

    fn tell(&self, event: Event);
}

/// A machine on which nothing is stopped and nothing is told.
pub struct AsItIs;

impl Machine for AsItIs {
    fn tell(&self, _: Event) {}
}

/// Why a build does not pass a workload.
#[derive(Debug)]
pub enum Stop {
    Held(Objection),
    Undecided(Objection),
    Error(Error),
}

pub type Flow<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub machine: &'a dyn Machine,
    pub workload: &'a Workload,
    pub subject: &'a dyn Subject,
}

/// A run, and how the GPU stood when it began.
pub struct Started {
    pub result: RunResult,
    pub others_share: f64,
    pub pressure: Pressure,
}

impl Trial<'_> {
    /// Looks before it loads: beside a server that fills the GPU, a model would land on the CPU or exhaust an APU.
    pub fn start(&self, request: &Request, baseline: Option<&Baseline>) -> Flow<Started> {
        let files = self.machine.inspect(self.workload).map_err(Stop::Undecided)?;
        self.machine.make_room()?;
        let load = self.subject.gpu_load(self.workload);
        let (usual, needed) = baseline.map_or((GpuLoad::DESKTOP, files.gpu_bytes), |baseline| {
            (baseline.others_share, (baseline.footprint.gpu_memory_mib * f64::from(1 << 20)) as u64)
        });
        let (others_share, pressure) = (load.share(), load.pressure(usual, needed));
        if pressure == Pressure::Full {
            return Err(Stop::Undecided(Objection::new(
                Cause::OUT_OF_VRAM,
                [Evidence::GpuShared { share: others_share }],
            )));
        }
        let result = self.subject.run(self.workload, request)?;
        // With no baseline, even a desktop's share may be why a model did not load.
        let usual = if baseline.is_none() && result.is_err() { 0.0 } else { usual };
        let later = result.is_err().then(|| self.subject.gpu_load(self.workload));
        let pressure = later.iter().chain([&load]).map(|load| load.pressure(usual, 0)).fold(pressure, Pressure::max);
        Ok(Started { result, others_share, pressure })
    }

    /// What the same build's CPU says of some of the answers of `run`: its own answers, and the distances.
    pub fn ask_cpu(
        &self,
        run: &ServerRun,
        questions: &[Question],
        from: Reference,
    ) -> Flow<Result<(Answers, Vec<Evidence>), NoCpu>> {
        let answers = match self.subject.run_on_cpu(self.workload, run, questions)? {
            Ok(answers) => answers,
            Err(why) => return Ok(Err(why)),
        };
        let distances = distances(&run.answers, &answers, from);
        Ok(if distances.is_empty() { Err(NoCpu::NothingToCompare) } else { Ok((answers, distances)) })
    }
}

impl Started {
    /// Puts what went wrong in this run to the one rule. It goes on unless the answer is undecided.
    pub fn rule(&self, fault: Fault, objection: &Objection, standing: Standing) -> Flow<Ruling> {
        let ruling = rule(fault, &objection.cause, standing, self.pressure);
        match ruling {
            Ruling::Undecided | Ruling::BadDay => Err(self.undecided(objection.clone())),
            _ => Ok(ruling),
        }
    }

    /// Names the GPU as the cause where it is in other hands.
    pub fn undecided(&self, objection: Objection) -> Stop {
        Stop::Undecided(match self.pressure.could_explain(&objection.cause) {
            true => Objection { cause: Cause::OUT_OF_VRAM, ..objection }
                .and(Evidence::GpuShared { share: self.others_share }),
            false => objection,
        })
    }
}

/// One for each question that both have answered with numbers.
pub fn distances(answers: &Answers, others: &Answers, from: Reference) -> Vec<Evidence> {
    let evidence = |(question, distance)| Evidence::Distance { question, from, distance };
    answers::distances(answers, others).into_iter().map(evidence).collect()
}

/// The distances that are over their limits.
pub fn far(evidence: &[Evidence]) -> Vec<Evidence> {
    evidence
        .iter()
        .filter(|one| matches!(one, Evidence::Distance { distance, .. } if !distance.is_near()))
        .cloned()
        .collect()
}
