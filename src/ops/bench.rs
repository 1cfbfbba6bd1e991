//! `bench`: kept builds take turns on the same work.

use crate::domain::build::Record;
use crate::domain::event::Event;
use crate::domain::script::Job;
use crate::domain::speed::{Metric, Speeds};
use crate::domain::workload::Workload;
use crate::engine::{self, GpuAccess, gpu_users};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{Contender, Machine, NotPassed, contest};
use crate::evaluate::subjects;
use crate::host::Host;
use crate::label::Label;
use crate::store::Store;

/// The lengths are `llama-bench`'s.
const JOB: Job = Job { prompt: 512, generated: 128 };

pub struct Timing {
    pub record: Record,
    pub workload: Label,
    pub speeds: Speeds,
    pub spread: f64,
}

impl Timing {
    /// How fast it takes its input in, be that a prompt or texts to embed or rerank.
    pub fn reading_speed(&self) -> Option<f64> {
        [Metric::Prompt, Metric::Embedding, Metric::Reranking]
            .iter()
            .find_map(|metric| self.speeds.get(metric).copied())
    }
}

pub fn bench(
    store: &Store,
    host: &Host,
    builds: &[Record],
    workloads: &[Workload],
    access: &GpuAccess,
) -> Result<Vec<Timing>> {
    let progress = access.reporter;
    access.stop_all_services()?;
    let _in_use: Vec<_> = builds.iter().map(|record| store.hold(&record.build.id)).collect();
    let subject = |record: &Record| Ok(subjects::of_record(store.build_files(record)?, record, host));
    let subjects = builds.iter().map(subject).collect::<Result<Vec<_>>>()?;
    if let Some(other) = gpu_users::find(host).first() {
        progress.warn(&format!("{other} is running too, and may slow every build"));
    }
    let mut timings = Vec::new();
    for workload in workloads {
        let _working = progress.meter(&format!("timing {}", workload.name), crate::progress::Unit::Steps);
        let words = |why: &crate::domain::evidence::Objection| progress.describe(&why.clone().of(workload));
        let contenders: Vec<_> =
            subjects.iter().map(|build| Contender { machine: access, workload, build: &**build }).collect();
        match contest::time(&contenders, JOB) {
            Ok(results) => timings.extend(builds.iter().zip(results).map(|(record, own)| Timing {
                record: record.clone(),
                workload: workload.name.clone(),
                speeds: own.speeds(),
                spread: own.spread(),
            })),
            Err(NotPassed::Undecided(_, why)) if why.is_about_files() => {
                progress.tell(&Event::Untried(why.of(workload)))
            }
            Err(NotPassed::Undecided(_, why)) => {
                return Err(gpu_users::name(engine::undecided(&why, words(&why)), host));
            }
            Err(NotPassed::Held(why)) => return Err(Error::failed(why.cause.clone(), words(&why))),
            Err(NotPassed::Error(error)) => return Err(error),
        }
    }
    let none = || Error::failed(Cause::MISSING_MODEL, Problem::NoModelToTime).hint(Hint::ListWorkloads);
    Some(timings).filter(|timings| !timings.is_empty()).ok_or_else(none)
}
