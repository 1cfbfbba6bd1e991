//! `doctor`'s findings about the store and the active build. Runs nothing and changes nothing.

use std::path::PathBuf;

use crate::diagnose::doctor::{Finding, Severity};
use crate::domain::build::Record;
use crate::domain::proof::Proof;
use crate::error::{Cause, Error, Hint, Problem};
use crate::freshness;
use crate::host::Host;
use crate::llama::SERVER;
use crate::manifests::reports;
use crate::store::Store;
use crate::store::config::Config;
use crate::trial::runner::noexec;
use crate::{process, text};

/// A ROCm bundle and its archive.
const COMFORTABLE_ROOM: u64 = 4 << 30;
const LEAST_ROOM: u64 = 256 << 20;

pub fn examine(store: &Store, host: &Host) -> Vec<Finding> {
    let of_error = |severity, error: Error| {
        Finding::new(
            severity,
            error.cause.clone(),
            error.to_string(),
            error.hints.into_iter().next().unwrap_or(Hint::Repair),
        )
    };
    let mut findings = Vec::new();
    if process::is_noexec(store.home()) {
        findings.push(of_error(Severity::Fault, noexec(store.home())));
    }
    if let Some(free) = crate::folder::free_space(store.home()).filter(|free| *free < COMFORTABLE_ROOM) {
        let problem = Problem::NoRoomForRocm { store: store.home().into(), free };
        findings.push(of_error(
            if free < LEAST_ROOM { Severity::Fault } else { Severity::Warning },
            Error::disk_full(problem),
        ));
    }
    match store.active() {
        Ok(active) => findings.extend(active_build(store, host, &active).into_iter().chain(reported(&active, host))),
        Err(error) => {
            findings.push(of_error(if store.active_id().is_some() { Severity::Fault } else { Severity::Note }, error))
        }
    }
    if store.active_id().is_none() {
        let found = crate::engine::other_installs::find(host).into_iter();
        findings.extend(found.map(|folder| {
            Finding::new(
                Severity::Note,
                Cause::UNPROVEN,
                format!("the llama.cpp in `{}` is not gfxup's", folder.display()),
                Hint::CheckOrAdopt(folder),
            )
        }));
    }
    if let Err(error) = Config::read(store.home()) {
        findings.push(of_error(Severity::Warning, error));
    }
    findings.extend(path_problem(store));
    findings
}

/// Why typing `llama-server` would not start the launcher.
pub fn path_problem(store: &Store) -> Option<Finding> {
    let launcher = store.bin().join(SERVER);
    let found = which::which(SERVER).ok();
    let is_ours = |path: &PathBuf| path.canonicalize().ok() == launcher.canonicalize().ok();
    let folder = store.link_folder().filter(|links| is_ours(&links.join(SERVER))).unwrap_or(store.bin());
    let fix = Hint::PutOnPath(folder);
    match found {
        Some(path) if is_ours(&path) => None,
        Some(other) => {
            let severity = if launcher.exists() { Severity::Warning } else { Severity::Note };
            Some(Finding::new(
                severity,
                Cause::SHADOWED_LAUNCHER,
                format!("`{}` comes before gfxup's launcher on `PATH`", other.display()),
                fix,
            ))
        }
        None => launcher
            .exists()
            .then(|| Finding::new(Severity::Note, Cause::SHADOWED_LAUNCHER, "the launchers are not on `PATH`", fix)),
    }
}

/// What others have reported of this build on these GPUs.
pub fn reported(active: &Record, host: &Host) -> Option<Finding> {
    let targets = host.topology.targets(&host.topology.select(&active.plan.gpus));
    let report = reports::against(active.build.number(&active.facts), active.plan.backend, &targets)?;
    let first = report.first_build;
    let last = report.last_build;
    let gpus = text::list(&report.gfx);
    let detail =
        format!("others report that b{first} to b{last} on {gpus} give {}; the checks can miss that", report.symptom);
    Some(Finding::new(Severity::Warning, Cause::REPORTED_BUILD, detail, Hint::LeaveReported))
}

fn active_build(store: &Store, host: &Host, active: &Record) -> Option<Finding> {
    let id = &active.build.id;
    let fault = |cause, detail: String| Some(Finding::new(Severity::Fault, cause, detail, Hint::Repair));
    let Some(listed) = store.inventory(id).ok().flatten() else {
        return fault(Cause::DAMAGED_RECEIPT, format!("the receipt of build {id} is damaged"));
    };
    let files = store.files(id);
    if let Some(name) = listed.first_visibly_changed(&files) {
        return fault(Cause::MODIFIED_FILES, format!("`{}` of build {id} is missing or has changed", name.display()));
    }
    if let Some(tool) = store.broken_launchers(&active.facts.tools).unwrap_or_default().first() {
        return fault(Cause::MISSING_LAUNCHER, format!("the launcher of {tool} is missing or damaged"));
    }
    let unproven = |detail: String| Some(Finding::new(Severity::Warning, Cause::UNPROVEN, detail, Hint::Repair));
    match &active.failure {
        _ if !freshness::is_current(active, &host.topology, &host.root) => {
            unproven(format!("the host has changed since build {id} was proven"))
        }
        Some(failure) => fault(Cause::UNPROVEN, format!("build {id} failed its last proof: {}", failure.detail)),
        None if active.proof < Proof::Inference => {
            unproven(format!("build {id} starts, but has not generated on a GPU here"))
        }
        None => None,
    }
}
