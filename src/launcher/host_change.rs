//! What a launcher does before it starts a tool: notices that the host has changed, and re-proves once, offline.
//!
//! Nothing here may keep the tool from starting.

use std::fs::File;
use std::time::Duration;

use crate::checks::{Depth, Goal};
use crate::clock;
use crate::domain::build::{PutOff, Record};
use crate::error::{Hint, Result};
use crate::evaluate::{self, Role, Verdict};
use crate::freshness;
use crate::host::{Host, Presence, Sysroot, Topology};
use crate::progress::{Progress, Silent};
use crate::store::{self, Store};

/// How long an undecided proof is put off, at first and at most. It doubles each time.
const BACK_OFF: [u64; 2] = [5 * 60, 6 * 3600];
/// After this, a launcher stops waiting for another's proof and starts unproven.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The active build as it should be launched today.
pub struct Ready {
    pub record: Record,
    pub topology: Topology,
    /// Keeps `prune` away for as long as it is open.
    pub hold: Option<File>,
}

/// Readies the `older` build if one is given, and otherwise the active one.
pub fn ready(store: &Store, older: Option<Record>, progress: &dyn Progress) -> Result<Ready> {
    let mut record = older.map_or_else(|| store.active(), Ok)?;
    let mut hold = store.hold(&record.build.id);
    if hold.is_none() {
        // It was replaced and pruned just now.
        record = store.active()?;
        hold = store.hold(&record.build.id);
    }
    let root = Sysroot::from_env()?;
    let topology = Topology::read(&root);
    let record = up_to_date(store, &record, &topology, &root, progress).unwrap_or_else(|error| {
        progress.warn(&format!("the host has changed, and the build could not be checked: {error}"));
        record
    });
    if freshness::presence(&record, &topology, &root) != Presence::Whole {
        progress.warn_with(
            &format!("a GPU that build {} was proven on is gone or not permitted", record.build.id),
            Hint::CheckHost,
        );
    } else if let Some(failure) = &record.failure {
        progress.warn_with(
            &format!("build {} does not pass on this host: {}", record.build.id, failure.detail),
            Hint::Repair,
        );
    }
    Ok(Ready { record, topology, hold })
}

/// The record with a verdict for the host as it is today, if one can be had.
fn up_to_date(
    store: &Store,
    record: &Record,
    topology: &Topology,
    root: &Sysroot,
    progress: &dyn Progress,
) -> Result<Record> {
    let is_settled = |record: &Record| {
        let is_waiting = |put_off: &PutOff| {
            (put_off.since..put_off.since + put_off.seconds).contains(&clock::seconds_now())
                && put_off.fingerprint == freshness::fingerprint(record, topology, root)
        };
        freshness::is_current(record, topology, root) || record.put_off.as_ref().is_some_and(is_waiting)
    };
    if is_settled(record) {
        return Ok(record.clone());
    }
    let proof_cache = store.proof_cache();
    let _turn = proof_cache
        .as_ref()
        .map(|proof_cache| store::lock_file(&proof_cache.proof_lock(), LONGEST_WAIT, &|| {}))
        .transpose()?;
    let noted = proof_cache.as_ref().and_then(|proof_cache| proof_cache.record(&record.build.id).ok());
    if let Some(noted) = noted.as_ref().filter(|noted| is_settled(noted)) {
        return Ok(noted.clone());
    }
    progress.step(if record.proof < record.wanted {
        "finishing the proof of this build on this machine"
    } else {
        "the host has changed; proving the build again"
    });
    let record = Record { put_off: noted.and_then(|noted| noted.put_off), ..record.clone() };
    let host = store.on(Host::around(Topology::read(root), root.clone()));
    let renewed = prove(store, &record, &host, progress)?;
    // Unrecorded, the proof is only done again next time.
    let _ = proof_cache.map(|proof_cache| proof_cache.write_record(&renewed));
    Ok(renewed)
}

pub(super) fn prove(store: &Store, record: &Record, host: &Host, progress: &dyn Progress) -> Result<Record> {
    let presence = freshness::presence(record, &host.topology, &host.root);
    let goal = Goal { depth: Depth::Probe, ..Goal::again(record, host) };
    let verdict = evaluate::judge(&store.build_files(record)?, &goal, Role::Active(record), &Silent)?.verdict;
    let renewed = verdict.record(record, host).unwrap_or(record.clone());
    Ok(match verdict {
        Verdict::Passed(_) => {
            let old = record.plan.label();
            let new = renewed.plan.label();
            if old != new {
                progress.warn(&format!("the {old} libraries no longer work here; switched to the {new} ones"));
            }
            // Passing on some lesser GPU is no reason for `update` to forget the one that is away.
            Record { lineup: if presence == Presence::Gone { record.lineup } else { renewed.lineup }, ..renewed }
        }
        _ if presence != Presence::Whole => put_off(record, host),
        Verdict::Rejected(reason) if reason.is_about_the_build() => renewed,
        Verdict::Rejected(_) => put_off(record, host),
        Verdict::Undecided(obstacle) => {
            progress.warn(&format!("the proof is put off: {}", obstacle.error));
            put_off(&renewed, host)
        }
    })
}

fn put_off(record: &Record, host: &Host) -> Record {
    let fingerprint = freshness::fingerprint(record, &host.topology, &host.root);
    let before = record.put_off.as_ref().filter(|before| before.fingerprint == fingerprint);
    let seconds = before.map_or(0, |before| before.seconds.saturating_mul(2)).clamp(BACK_OFF[0], BACK_OFF[1]);
    Record { put_off: Some(PutOff { fingerprint, since: clock::seconds_now(), seconds }), ..record.clone() }
}
