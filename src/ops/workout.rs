//! Tries a build that passed the checks on the profile's workloads, beside the active one.

use super::attempt::Passed;
use super::crowd;
use super::run::Run;
use crate::build::Record;
use crate::cause::Cause;
use crate::checks::{Check, Depth, Layout, Name, Proof, Status};
use crate::error::{Error, Result};
use crate::evaluate;
use crate::hint::Hint;
use crate::host::Host;
use crate::label::Label;
use crate::measure::{self, Contender, Gate, Job};
use crate::process::Scratch;
use crate::publisher::Asset;
use crate::select::{Aim, Situation, Workout};
use crate::store::Store;
use crate::workload::Workload;

pub fn measure(run: &mut Run, situation: &Situation, build: &mut Passed) -> Result<Workout> {
    let (store, backend) = (run.context.store, build.candidate.backend);
    if build.proven.proof() < Proof::Inference {
        return Ok(Workout::Passed);
    }
    let workloads = store.workloads()?;
    let active = situation.active.as_ref().filter(|active| {
        situation.aim != Aim::Repair
            && active.failure.is_none()
            && active.proof == Proof::Inference
            && evaluate::absence(active, &run.host).is_none()
    });
    let mut waived = situation.accepted.clone();
    // Whoever asks for another backend, release or GPU has not asked for the same speed.
    let is_like_for_like = |active: &Record| {
        situation.aim == Aim::Upgrade || (situation.suits(active) && active.choices.gpus == run.choices.gpus)
    };
    if !active.is_some_and(is_like_for_like) {
        waived.extend([Cause::SLOWER, Cause::OUTPUT_CHANGED]);
    }
    let has_miniatures = run.choices.goal(&run.host, backend).depth != Depth::Probe;
    if workloads.is_empty()
        && !(has_miniatures
            && active.is_some_and(|active| active.plan.backend == backend)
            && !waived.contains(&Cause::SLOWER))
    {
        return Ok(Workout::Passed);
    }
    run.pause_service()?;
    let reference =
        active.and_then(|active| kept(store, active, &run.host).ok()).map(|kept| kept.called("the active build"));
    let candidate = passed(store, build, &run.host)?;
    let rows = examine(run, &candidate, reference.as_ref(), &workloads, &waived)
        .inspect_err(|_| run.wanted_downloads.extend(build.candidate.identity))?;
    rows.iter()
        .filter(|row| !row.blocks() && row.status > Status::Ok)
        .for_each(|row| run.context.progress.warn(&row.detail));
    let objection = rows
        .iter()
        .find(|row| row.blocks())
        .map(|row| Workout::Failed(row.cause.clone().unwrap_or(Cause::UNKNOWN), row.detail.clone()));
    build.checks.extend(rows);
    Ok(objection.unwrap_or(Workout::Passed))
}

/// Ends at the first row that blocks. With no workloads, it times a miniature.
pub fn examine(
    run: &Run,
    candidate: &Contender,
    reference: Option<&Contender>,
    workloads: &[Workload],
    waived: &[Cause],
) -> Result<Vec<Check>> {
    let (host, mut rows) = (&run.host, Vec::new());
    let is_gpu_taken = || host.is_gpu_taken(&run.choices.gpus) || !crowd::members(run.context.store, host).is_empty();
    let gate = Gate { candidate, reference, waived, host, is_gpu_taken: &is_gpu_taken, progress: run.context.progress };
    if workloads.is_empty() {
        let scratch = Scratch::new()?;
        rows.extend(gate.time(&Job::miniature(scratch.path())?)?);
    }
    for workload in workloads {
        let job = job(workload);
        match workload.lost_model() {
            _ if rows.iter().any(Check::blocks) => break,
            Some(model) => rows.push(
                Check::new(
                    Name::Model,
                    Status::Warning,
                    format!("{} blocks nothing, as its model `{}` is gone", job.name, model.display()),
                )
                .because(Cause::MISSING_MODEL),
            ),
            None => rows.extend(gate.examine(&job)?),
        }
    }
    Ok(rows)
}

pub fn job(workload: &Workload) -> Job {
    Job {
        name: format!("the workload `{}`", workload.name),
        arguments: workload.words(),
        allowed: f64::from(workload.max_slowdown) / 100.0,
        pace: measure::GATE.into(),
    }
}

pub fn kept(store: &Store, record: &Record, host: &Host) -> Result<Contender> {
    let (build, layout) = (&record.build, Layout::inside(&store.files(&record.build.id))?);
    Ok(Contender::new(build.id.clone(), layout, &record.plan, &record.facts, build.number(&record.facts), host))
}

pub fn passed(store: &Store, build: &Passed, host: &Host) -> Result<Contender> {
    let (candidate, proven) = (&build.candidate, &build.proven);
    let layout = match (&build.files, candidate.record()) {
        (Some(files), _) => files.layout.clone(),
        (None, record) => Layout::inside(&store.files(record.map_or("", |record| &record.build.id)))?,
    };
    let name = format!(
        "{} ({})",
        candidate.tag.as_ref().map_or(candidate.name.clone(), ToString::to_string),
        candidate.backend
    );
    Ok(Contender::new(
        name,
        layout,
        proven.plan(),
        proven.facts(),
        candidate.asset().and_then(Asset::upstream_number).or(proven.facts().number),
        host,
    ))
}

/// One of the profile's workloads.
pub fn named(store: &Store, name: &Label) -> Result<Workload> {
    let unknown = || {
        Error::usage(format!("the profile `{}` has no workload `{name}`", store.profile())).hint(Hint::ListWorkloads)
    };
    store.workloads()?.into_iter().find(|workload| workload.name == *name).ok_or_else(unknown)
}
