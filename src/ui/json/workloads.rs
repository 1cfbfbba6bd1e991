//! The documents of `workload` and `bench`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::builds::Build;
use crate::domain::question::Question;
use crate::domain::speed::{Metric, Speeds};
use crate::domain::workload::{self, State};
use crate::error::Cause;
use crate::freshness;
use crate::label::Label;
use crate::ops::bench::Timing;
use crate::store::Store;
use crate::ui::evidence;

#[derive(Serialize)]
pub struct Workloads {
    pub workloads: Vec<Workload>,
}

#[derive(Serialize)]
pub struct ChangedWorkload {
    pub changed: bool,
    pub workload: Option<Workload>,
}

#[derive(Serialize)]
pub struct Workload {
    name: Label,
    origin: &'static str,
    args: Vec<String>,
    environment: BTreeMap<String, String>,
    withheld: Vec<String>,
    folder: String,
    max_slowdown: u8,
    check: Option<String>,
    last_used: Option<String>,
    router: Option<Label>,
    unit: Option<String>,
    state: State,
    failure: Option<WorkloadFailure>,
    questions: Vec<Question>,
    context: Option<usize>,
    speeds: Speeds,
}

#[derive(Serialize)]
struct WorkloadFailure {
    cause: Cause,
    detail: String,
}

#[derive(Serialize)]
pub struct Bench {
    pub results: Vec<BenchResult>,
}

#[derive(Serialize)]
pub struct BenchResult {
    build: Build,
    workload: Label,
    prompt_per_second: Option<f64>,
    generated_per_second: Option<f64>,
    deep_prompt_per_second: Option<f64>,
    deep_generated_per_second: Option<f64>,
    spread: f64,
}

impl From<&workload::Workload> for Workload {
    fn from(workload: &workload::Workload) -> Self {
        let line = workload.line.clone();
        let measured = workload.measured();
        Self {
            name: workload.name.clone(),
            origin: crate::ui::workloads::origin(workload),
            check: workload.check.as_ref().map(super::path),
            last_used: workload.last_used.map(super::time),
            router: workload.router().cloned(),
            unit: workload.unit.clone(),
            args: line.arguments,
            environment: line.environment,
            withheld: line.withheld,
            folder: super::path(line.folder),
            max_slowdown: workload.max_slowdown,
            state: freshness::state(workload),
            failure: workload
                .failure()
                .map(|why| WorkloadFailure { cause: why.cause.clone(), detail: evidence::objection(why) }),
            questions: measured.map(|run| run.questions.clone()).unwrap_or_default(),
            context: measured.map(|run| run.context),
            speeds: measured.map(|run| run.speeds.clone()).unwrap_or_default(),
        }
    }
}

impl BenchResult {
    pub fn new(store: &Store, timing: &Timing) -> Self {
        let speed = |metric| timing.speeds.get(&metric).copied();
        Self {
            build: Build::kept(store, &timing.record),
            workload: timing.workload.clone(),
            prompt_per_second: timing.reading_speed(),
            generated_per_second: speed(Metric::Generation),
            deep_prompt_per_second: speed(Metric::DeepPrompt),
            deep_generated_per_second: speed(Metric::DeepGeneration),
            spread: timing.spread,
        }
    }
}
