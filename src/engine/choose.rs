//! Checks a kept build that the owner has named, or that a service is to go back to. This needs no network.

use crate::checks::{Depth, Goal};
use crate::domain::build::{BuildFailure, Record};
use crate::domain::event::Reporter;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{Clearance, Cleared};
use crate::evaluate::{self, ProvenRecord, ReferenceBuild, Role, Verdict};
use crate::freshness;
use crate::host::Host;
use crate::progress::Progress;
use crate::store::{Store, StoreLock};

pub fn clear(store: &Store, lock: &StoreLock, record: &Record, progress: &dyn Reporter) -> Result<Cleared> {
    let host = store.host()?;
    store.mend_receipt(lock, &record.build.id)?;
    require_whole(store, record, &host)?;
    let proven = match ProvenRecord::standing(record, &host) {
        Some(proven) => proven,
        None => prove(store, record, &host, progress)?,
    };
    let workload_keys = store.workload_keys();
    let host_key = freshness::host_key(record, &host);
    let mut holds = store.state()?.verdicts;
    holds.retain(|hold| hold.keeps_build_out() && hold.is_from_workloads(record.key(), host_key, &workload_keys));
    match Clearance::by_choice(&holds) {
        Ok(clearance) => Ok(Cleared::new(proven, clearance)),
        Err(why) => {
            let problem = Problem::NotTaken { id: record.build.id.clone(), reason: progress.describe(&why) };
            Err(Error::failed(why.cause.clone(), problem).hint(Hint::ChangeWorkload(why.workload_name())))
        }
    }
}

fn require_whole(store: &Store, record: &Record, host: &Host) -> Result<()> {
    let id = &record.build.id;
    let checksum = store.check_files(id)?;
    let Some(cause) = checksum.cause else { return Ok(()) };
    store.write_record(&freshness::failed(record, BuildFailure::damaged(cause.clone(), &checksum.detail), host))?;
    let hint = match record.build.image {
        Some(_) => Hint::NameOtherImage,
        None => Hint::InstallTag(record.build.tag.to_string()),
    };
    Err(Error::failed(cause, Problem::DamagedBuild { id: id.clone(), differences: checksum.detail.to_string() })
        .hint(hint))
}

fn prove(store: &Store, record: &Record, host: &Host, progress: &dyn Progress) -> Result<ProvenRecord> {
    let id = &record.build.id;
    let active = store.active_if_any()?;
    progress.working(&format!("proving build {id} on the host as it is now"));
    let role = match &active {
        Some(active) if active.build.id == *id => Role::Active(record),
        _ => Role::Candidate(ReferenceBuild::of(active.as_ref(), host, |id| store.files(id))),
    };
    let goal = Goal { depth: Depth::Probe, ..Goal::again(record, host) };
    let verdict = evaluate::judge(&store.build_files(record)?, &goal, role, progress)?.verdict;
    let error = match (&verdict, evaluate::absence(record, host)) {
        (Verdict::Passed(proven), _) => return Ok(ProvenRecord::again(record, proven, host, &record.choices)),
        (_, Some(absence)) => return Err(absence),
        (Verdict::Undecided(obstacle), None) => {
            obstacle.error.clone().map_problem(|problem| Problem::NotProven { build: format!("build {id}"), problem })
        }
        (Verdict::Rejected(reason), None) => {
            Error::failed(Cause::UNPROVEN, Problem::FailsOnHost { id: id.clone(), reason: reason.detail.clone() })
                .hint(Hint::Doctor)
        }
    };
    if let Some(record) = verdict.record(record, host) {
        store.write_record(&record)?;
    }
    Err(error)
}
