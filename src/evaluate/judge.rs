//! Runs the checks on a build, and finds out whose fault a failure is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::verdict::{BAD_DAYS, Grounds, Memory, Obstacle, Ruling, Standing, Verdict, rule};
use crate::archive::Inventory;
use crate::build::{self, Record};
use crate::candidate::Lasting;
use crate::cause::Cause;
use crate::checks::{self, Check, Depth, Fault, Goal, Layout, Name, Proof, Report, Status, Until};
use crate::diagnose::doctor;
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::host::{Host, Presence};
use crate::progress::{Progress, Silent};
use crate::{packages, text};

pub enum Role<'a> {
    Active(&'a Record),
    Candidate(Option<Witness<'a>>),
}

/// The active build, which can tell whether the GPU is at fault.
pub struct Witness<'a> {
    record: &'a Record,
    files: PathBuf,
}

impl<'a> Witness<'a> {
    /// A build that is failing itself, or has lost its GPUs, can vouch for nothing.
    pub fn of(active: Option<&'a Record>, host: &Host, files: impl FnOnce(&str) -> PathBuf) -> Option<Self> {
        let is_fit = |record: &&Record| {
            record.failure.is_none() && record.proof == Proof::Inference && absence(record, host).is_none()
        };
        active.filter(is_fit).map(|record| Self { files: files(&record.build.id), record })
    }
}

pub struct Trial {
    pub report: Report,
    pub verdict: Verdict,
}

pub fn judge(layout: &Layout, goal: &Goal, role: Role, progress: &dyn Progress) -> Result<Trial> {
    let mut standing = match &role {
        Role::Active(record) => {
            Standing::Active { bad_days: record.bad_days.iter().filter(|day| **day != build::today()).count() }
        }
        Role::Candidate(Some(witness))
            if witness.record.plan.backend != Backend::Cpu || goal.backend == Backend::Cpu =>
        {
            Standing::Witnessed
        }
        Role::Candidate(_) => Standing::Alone,
    };
    // A bad moment must not even change the active build's ordering.
    let until = if matches!(standing, Standing::Active { bad_days } if bad_days + 1 < BAD_DAYS) {
        Until::Doubt
    } else {
        goal.until
    };
    loop {
        let mut report = checks::validate(layout, &Goal { until, ..goal.clone() }, progress)?;
        if let Some(proven) = report.proven.clone() {
            return Ok(Trial { report, verdict: Verdict::Passed(proven.into()) });
        }
        let Some(doubt) = report.doubt().cloned() else {
            return Ok(Trial { verdict: Verdict::Rejected(grounds(&report, goal.host)), report });
        };
        let is_full = goal.backend != Backend::Cpu && goal.host.topology.is_full(&goal.gpus, &goal.host.root);
        let mut ruling =
            rule(doubt.fault.unwrap_or(Fault::Build), standing, if is_full { Memory::Full } else { Memory::Free });
        if let (Ruling::AskWitness, Role::Candidate(Some(witness))) = (ruling, &role) {
            progress.step(&format!("{}; asking the active build whether the GPU is at fault", doubt.detail));
            if testifies(witness, goal.host)? == Status::Ok {
                standing = Standing::Singled;
                continue;
            }
            ruling = Ruling::Undecided;
        }
        let verdict = match ruling {
            Ruling::Reject | Ruling::RejectForThisRun => {
                let grounds = Grounds::new(doubt.cause.unwrap_or(Cause::UNKNOWN), report.detail());
                Verdict::Rejected(Grounds {
                    lasting: if ruling == Ruling::Reject { Lasting::Host } else { Lasting::ThisRun },
                    ..grounds
                })
            }
            _ => {
                let doubtful = report.checks.iter_mut().filter(|check| check.fault > Some(Fault::Build));
                doubtful.for_each(|check| check.status = Status::Unknown);
                Verdict::Undecided(Obstacle { error: undecided(doubt), is_bad_day: ruling == Ruling::BadDay })
            }
        };
        return Ok(Trial { report, verdict });
    }
}

/// Why nothing can be learnt about a build today, if any GPU that it was proven on is out of reach.
pub fn absence(record: &Record, host: &Host) -> Option<Error> {
    let presence = Some(record.presence(&host.topology, &host.root)).filter(|presence| *presence != Presence::Whole)?;
    let findings = doctor::access(host);
    let (cause, why) = findings
        .first()
        .map_or((Cause::NO_ROCM_DEVICE, String::new()), |first| (first.cause.clone(), format!(": {}", first.detail)));
    let message = format!("a GPU that build {} was proven on is gone or not permitted{why}", record.build.id);
    let last = if presence == Presence::Partial { Hint::AcceptFewerGpus } else { Hint::AcceptLostGpu };
    Some(Error::needs_user(cause, message).hints(findings.into_iter().map(|finding| finding.fix)).hint(last))
}

/// The `checksum` check of an installed build. Only what is missing or different is damage; trouble in reading is not.
pub fn rehash(files: &Path, listed: Option<Inventory>) -> Result<Check> {
    let Some(listed) = listed else {
        return Ok(Check::failed(Name::Checksum, Cause::DAMAGED_RECEIPT, "the receipt is missing or damaged"));
    };
    let differences = match Inventory::scan(files) {
        Ok(present) => listed.differences(&present),
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            vec![error.to_string()]
        }
        // A file that its owner may not read has lost its mode, and a fresh copy mends that.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && is_own(files) => vec![error.to_string()],
        Err(error) => return Err(error.into()),
    };
    Ok(match &differences[..] {
        [] => Check::ok(Name::Checksum, format!("all {} files are as they were installed", listed.0.len())),
        _ => Check::failed(Name::Checksum, Cause::MODIFIED_FILES, text::first_few(&differences, "; ")),
    })
}

fn is_own(path: &Path) -> bool {
    rustix::fs::stat(path).is_ok_and(|found| found.st_uid == rustix::process::geteuid().as_raw())
}

fn testifies(Witness { record, files }: &Witness, host: &Host) -> Result<Status> {
    let goal = Goal { until: Until::Doubt, depth: Depth::Probe, ..record.goal(host) };
    let Ok(layout) = Layout::inside(files) else { return Ok(Status::Failed) };
    Ok(checks::validate(&layout, &goal, &Silent)?.proven.map_or(Status::Failed, |_| Status::Ok))
}

fn grounds(report: &Report, host: &Host) -> Grounds {
    let missing =
        report.obstacles().map(|check| &check.missing).find(|missing| packages::remedy(host, missing).is_some());
    let is_demand = report.obstacles().any(|check| check.name >= Name::Features);
    let grounds = Grounds { is_demand, ..Grounds::new(report.cause(), report.detail()) };
    match missing {
        Some(missing) => Grounds { missing: missing.clone(), lasting: Lasting::ThisRun, ..grounds },
        None => grounds,
    }
}

fn undecided(doubt: Check) -> Error {
    let (cause, detail) = (doubt.cause.unwrap_or(Cause::UNKNOWN), doubt.detail);
    let hint = match doubt.fault {
        Some(Fault::Untestable) if doubt.name >= Name::Features => {
            return Error::failed(cause, detail).hint(Hint::DropRequire);
        }
        Some(Fault::Untestable) => return Error::failed(cause, detail).hint(Hint::AcceptUnproven),
        Some(Fault::Hasty) => Hint::RaiseTimeout,
        _ if cause == Cause::PROBE_TIMEOUT => Hint::RaiseTimeout,
        _ if cause == Cause::OUT_OF_VRAM => Hint::FreeGpu,
        _ if cause == Cause::DISK_FULL => Hint::FreeDiskSpace,
        _ if [Cause::RESOURCE_LIMIT, Cause::OUT_OF_MEMORY, Cause::OOM_KILLED].contains(&cause) => Hint::RaiseLimit,
        _ => Hint::TryLater,
    };
    Error::needs_user(cause, detail).hint(hint)
}
