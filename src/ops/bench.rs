//! `bench`: kept builds take turns on the same work.

use std::time::Duration;

use super::{crowd, workout};
use crate::build::Record;
use crate::cause::Cause;
use crate::checks::model::{Pace, Speed};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::label::Label;
use crate::measure::{self, Job};
use crate::progress::Progress;
use crate::store::Store;
use crate::workload::Workload;

/// As `llama-bench` does by default.
const PACE: Pace = Pace { prompt: 512, generated: 128, runs: 3, least: Duration::from_secs(1), is_loose: false };

pub struct Timing {
    pub record: Record,
    pub workload: Label,
    pub speed: Speed,
    pub spread: f64,
}

pub fn bench(
    store: &Store,
    host: &Host,
    builds: &[Record],
    workloads: &[Workload],
    progress: &dyn Progress,
) -> Result<Vec<Timing>> {
    let _in_use: Vec<_> = builds.iter().map(|record| store.hold(&record.build.id)).collect();
    let contenders = builds.iter().map(|record| workout::kept(store, record, host)).collect::<Result<Vec<_>>>()?;
    if let Some(other) = crowd::members(store, host).first() {
        progress.warn(&format!("{other} is running too, and may slow every build"));
    }
    let mut timings = Vec::new();
    for workload in workloads {
        if let Some(model) = workload.lost_model() {
            progress.warn(&format!("the model `{}` of `{}` is gone", model.display(), workload.name));
            continue;
        }
        let speeds = measure::race(
            &contenders.iter().collect::<Vec<_>>(),
            &Job { pace: PACE.into(), ..workout::job(workload) },
            builds.len().min(2),
            progress,
        )
        .map_err(|error| crowd::name(error, store, host))?;
        timings.extend(builds.iter().zip(speeds).map(|(record, (speed, spread))| Timing {
            record: record.clone(),
            workload: workload.name.clone(),
            speed,
            spread,
        }));
    }
    Some(timings)
        .filter(|timings| !timings.is_empty())
        .ok_or_else(|| Error::failed(Cause::MISSING_MODEL, "no workload has its model").hint(Hint::ChangeWorkload))
}
