//! Runs the checks on a build, and finds out whose fault a failure is.
//!
//! - The active build gets a second try after a crash.
//! - If a candidate fails in a way that a bad moment could explain, the active build runs the probe as a reference. The
//!   candidate is rejected only if the reference passes and the candidate then fails again.
//! - With no reference, such a failure rejects the candidate for this run only.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::build_files::BuildFiles;
use super::validate::validate;
use super::verdict::{BAD_DAYS, Circumstances, Obstacle, RejectReason, Ruling, Verdict, rule};
use super::{Report, image, model, subjects};
use crate::archive::Inventory;
use crate::checks::{Check, Depth, Detail, Fault, Goal, Name, Status, Until};
use crate::clock;
use crate::diagnose::doctor;
use crate::digest::Sha256;
use crate::domain::build::Record;
use crate::domain::candidate::Expiry;
use crate::domain::proof::Proof;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::freshness;
use crate::gfx::Backend;
use crate::host::{GpuLoad, Host, Presence, packages};
use crate::progress::{Progress, Silent};
use crate::retry::retry;

pub enum Role<'a> {
    Active(&'a Record),
    Candidate(Option<ReferenceBuild<'a>>),
}

/// The active build in its role as a reference, which shows whether the GPU is at fault.
pub struct ReferenceBuild<'a> {
    record: &'a Record,
    files: PathBuf,
}

impl<'a> ReferenceBuild<'a> {
    /// Returns `None` if the active build is failing itself or has lost its GPUs, since it then shows nothing.
    pub fn of(active: Option<&'a Record>, host: &Host, files: impl FnOnce(&str) -> PathBuf) -> Option<Self> {
        let record = active?;
        let works = record.failure.is_none() && record.proof == Proof::Inference && absence(record, host).is_none();
        works.then(|| Self { files: files(&record.build.id), record })
    }

    fn passes_probe(&self, host: &Host) -> Result<bool> {
        let Ok(files) = BuildFiles::of(&self.record.build, &self.files) else { return Ok(false) };
        let goal = Goal { until: Until::Doubt, depth: Depth::Probe, ..Goal::again(self.record, host) };
        Ok(run_checks(&files, &goal, &Silent)?.proven.is_some())
    }
}

impl Role<'_> {
    fn circumstances(&self, backend: Backend) -> Circumstances {
        match self {
            Self::Active(record) => {
                let earlier_days = record.bad_days.iter().filter(|day| **day != clock::today());
                Circumstances::Active { bad_days: earlier_days.count() }
            }
            // A CPU build says nothing about the GPU.
            Self::Candidate(Some(reference))
                if reference.record.plan.backend != Backend::Cpu || backend == Backend::Cpu =>
            {
                Circumstances::HasReference
            }
            Self::Candidate(_) => Circumstances::NoReference,
        }
    }
}

pub struct Judgement {
    pub report: Report,
    pub verdict: Verdict,
}

pub fn judge(files: &BuildFiles, goal: &Goal, role: Role, progress: &dyn Progress) -> Result<Judgement> {
    let circumstances = role.circumstances(goal.backend);
    let mut goal = goal.clone();
    if matches!(circumstances, Circumstances::Active { bad_days } if bad_days + 1 < BAD_DAYS) {
        // A bad moment must not even change the active build's ordering.
        goal.until = Until::Doubt;
    }
    // One crash must not move the active build to other libraries for good, or get it rejected.
    let mut report = retry(
        if matches!(role, Role::Active(_)) { 2 } else { 1 },
        || run_checks(files, &goal, progress),
        |report| report.as_ref().is_ok_and(|report| has_crashed_as_launched(report, &goal)),
    )?;
    let mut ruling = rule_on(&report, circumstances, &goal);

    if ruling == Ruling::RunReference
        && let Role::Candidate(Some(reference)) = &role
        && let Some(doubt) = report.doubt()
    {
        progress.step(&format!("{}; asking the active build whether the GPU is at fault", doubt.detail));
        if reference.passes_probe(goal.host)? {
            report = run_checks(files, &goal, progress)?;
            ruling = rule_on(&report, Circumstances::FailedAlone, &goal);
        }
    }
    Ok(conclude(report, ruling, goal.host))
}

/// Decides what the report's failure means. The result is of no use for a report that has passed.
fn rule_on(report: &Report, circumstances: Circumstances, goal: &Goal) -> Ruling {
    let (None, Some(doubt)) = (&report.proven, report.doubt()) else { return Ruling::Reject };
    // The probe is so small that only a full GPU leaves it no room.
    let pressure = GpuLoad::once_settled(|| gpu_load(goal)).pressure(0);
    rule(doubt.fault.unwrap_or(Fault::Build), doubt.cause.as_ref().unwrap_or(&Cause::UNKNOWN), circumstances, pressure)
}

fn conclude(mut report: Report, ruling: Ruling, host: &Host) -> Judgement {
    if let Some(proven) = report.proven.clone() {
        return Judgement { report, verdict: Verdict::Passed(proven.into()) };
    }
    let Some(doubt) = report.doubt().cloned() else {
        return Judgement { verdict: Verdict::Rejected(reject_reason(&report, host)), report };
    };
    let reason = RejectReason::new(doubt.cause.clone().unwrap_or(Cause::UNKNOWN), report.detail());
    let verdict = match ruling {
        Ruling::Reject => Verdict::Rejected(RejectReason { expiry: Expiry::Host, ..reason }),
        Ruling::RejectForThisRun => Verdict::Rejected(RejectReason { expiry: Expiry::ThisRun, ..reason }),
        Ruling::RunReference | Ruling::Undecided | Ruling::BadDay => {
            for check in &mut report.checks {
                if check.fault > Some(Fault::Build) {
                    check.status = Status::Unknown;
                }
            }
            Verdict::Undecided(Obstacle { error: undecided(doubt), is_bad_day: ruling == Ruling::BadDay })
        }
    };
    Judgement { report, verdict }
}

fn run_checks(files: &BuildFiles, goal: &Goal, progress: &dyn Progress) -> Result<Report> {
    let mut report = match files {
        BuildFiles::Folder(layout) => return validate(layout, goal, progress),
        BuildFiles::Image(image) => image::validate(image, goal, progress)?,
    };
    if let (Some(workload), Some(proven)) = (&goal.model, report.proven.clone()) {
        let subject = subjects::of_proven(files, &proven, Sha256::of(""), None, goal.host);
        let check = model::check(&*subject, workload)?;
        if check.blocks() {
            report.proven = None;
        }
        report.checks.push(Check { ordering: Some(proven.plan.ordering), variant: Some(proven.plan.label()), ..check });
    }
    Ok(report)
}

/// Returns how much other programs hold of the goal's GPUs.
pub fn gpu_load(goal: &Goal) -> GpuLoad {
    match goal.backend {
        Backend::Cpu => GpuLoad::default(),
        _ => GpuLoad::read(goal.host, &goal.host.topology.select(&goal.gpus)),
    }
}

/// Returns an error if a GPU that the build was proven on is out of reach. Nothing can be learnt about the build then.
pub fn absence(record: &Record, host: &Host) -> Option<Error> {
    let accept = match freshness::presence(record, &host.topology, &host.root) {
        Presence::Whole => return None,
        Presence::Partial => Hint::AcceptFewerGpus,
        Presence::Gone => Hint::AcceptLostGpu,
    };
    let findings = doctor::access(host);
    let cause = findings.first().map_or(Cause::NO_ROCM_DEVICE, |first| first.cause.clone());
    let reason = findings.first().map(|first| first.detail.clone());
    let error = Error::needs_user(cause, Problem::GpuGone { id: record.build.id.clone(), reason });
    Some(error.hints(findings.into_iter().map(|finding| finding.fix)).hint(accept))
}

/// Runs the `checksum` check on an installed build. A missing or changed file is damage, but an error in reading is
/// not.
pub fn rehash(files: &Path, listed: Option<Inventory>) -> Result<Check> {
    let Some(listed) = listed else {
        return Ok(Check::failed(Name::Checksum, Cause::DAMAGED_RECEIPT, Detail::NoReceipt));
    };
    let differences = match listed.rescan(files) {
        Ok(present) => listed
            .differences(&present)
            .into_iter()
            .map(|(file, change)| Detail::FileDiffers { file, change })
            .collect(),
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            vec![error.to_string().into()]
        }
        // A file that its owner may not read has lost its mode, and a fresh copy mends that.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && is_own(files) => vec![error.to_string().into()],
        Err(error) => return Err(error.into()),
    };
    Ok(match &differences[..] {
        [] => Check::ok(Name::Checksum, Detail::FilesUnchanged { count: listed.0.len() }),
        _ => Check::failed(Name::Checksum, Cause::MODIFIED_FILES, Detail::Several(differences)),
    })
}

/// Returns whether the build crashed with the libraries that its launchers use.
fn has_crashed_as_launched(report: &Report, goal: &Goal) -> bool {
    let launched = goal.preferred.as_ref().map(|plan| plan.label());
    report.obstacles().any(|check| {
        let is_crash = check.fault == Some(Fault::Build) && check.cause != Some(Cause::GARBAGE_OUTPUT);
        is_crash && check.variant == launched && (Name::Start..=Name::Inference).contains(&check.name)
    })
}

fn is_own(path: &Path) -> bool {
    rustix::fs::stat(path).is_ok_and(|found| found.st_uid == rustix::process::geteuid().as_raw())
}

fn reject_reason(report: &Report, host: &Host) -> RejectReason {
    let missing =
        report.obstacles().map(|check| &check.missing).find(|missing| packages::remedy(host, missing).is_some());
    let is_demand = report.obstacles().any(|check| check.name >= Name::Features);
    let reason = RejectReason { is_demand, ..RejectReason::new(report.cause(), report.detail()) };
    match missing {
        Some(missing) => RejectReason { missing: missing.clone(), expiry: Expiry::ThisRun, ..reason },
        None => reason,
    }
}

fn undecided(doubt: Check) -> Error {
    let cause = doubt.cause.unwrap_or(Cause::UNKNOWN);
    let detail = doubt.detail.to_string();
    let hint = match doubt.fault {
        Some(Fault::Untestable) if doubt.name >= Name::Features => {
            return Error::failed(cause, detail).hint(Hint::DropRequire);
        }
        Some(Fault::Untestable) => return Error::failed(cause, detail).hint(Hint::AcceptUnproven),
        Some(Fault::ShortTimeout) => Hint::RaiseTimeout,
        _ if cause == Cause::PROBE_TIMEOUT => Hint::RaiseTimeout,
        _ if cause == Cause::OUT_OF_VRAM => Hint::FreeGpu,
        _ if cause == Cause::DISK_FULL => Hint::FreeDiskSpace,
        _ if [Cause::RESOURCE_LIMIT, Cause::OUT_OF_MEMORY, Cause::OOM_KILLED].contains(&cause) => Hint::RaiseLimit,
        _ => Hint::TryLater,
    };
    Error::needs_user(cause, detail).hint(hint)
}
