//! What a launcher does before it starts a tool: notices that the host has changed, and re-proves once, offline.
//!
//! Nothing here may keep the tool from starting.

use std::fs::File;
use std::time::Duration;

use crate::build::Record;
use crate::checks::{self, Goal, Layout, Proof};
use crate::error::Result;
use crate::gfx::Backend;
use crate::host::{Host, Sysroot, Topology};
use crate::progress::{Progress, Silent};
use crate::store::{self, Store};

/// After this, a launcher stops waiting for another's proof and starts unproven.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The active build as it should be launched today.
pub struct Ready {
    pub record: Record,
    pub topology: Topology,
    /// Keeps `prune` away for as long as it is open.
    pub hold: Option<File>,
}

pub fn ready(store: &Store, progress: &dyn Progress) -> Result<Ready> {
    let mut record = store.active()?;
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
    if let Some(failure) = &record.failure {
        progress.warn(&format!(
            "build {} does not pass on this host: {failure}; run `gfxup update --verify`",
            record.build.id
        ));
    }
    Ok(Ready { record, topology, hold })
}

/// The record with a verdict for the host as it is today.
pub fn up_to_date(
    store: &Store,
    record: &Record,
    topology: &Topology,
    root: &Sysroot,
    progress: &dyn Progress,
) -> Result<Record> {
    if record.is_current(topology, root) {
        return Ok(record.clone());
    }
    let notebook = store.notebook();
    let _turn =
        notebook.as_ref().map(|notebook| store::lock_file(&notebook.proof_lock(), LONGEST_WAIT, &|| {})).transpose()?;
    let noted = notebook.as_ref().and_then(|notebook| notebook.record(&record.build.id).ok());
    if let Some(noted) = noted.filter(|noted| noted.is_current(topology, root)) {
        return Ok(noted);
    }
    let is_unfinished = record.proof < record.wanted;
    progress.step(if is_unfinished {
        "finishing the proof of this build on this machine"
    } else {
        "the host has changed; proving the build again"
    });
    let host = Host::around(Topology::read(root), root.clone());
    let goal = Goal::new(&host, record.plan.backend, &record.plan.gpus, &[]);
    let has_gpu = record.plan.backend == Backend::Cpu || !topology.gpus.is_empty() || !topology.other_gpus.is_empty();
    let proof = if is_unfinished && !has_gpu { Proof::Start } else { record.wanted };
    let layout = Layout::inside(&store.files(&record.build.id))?;
    let report = checks::validate(&layout, &Goal { proof, preferred: Some(record.plan.clone()), ..goal }, &Silent)?;

    let renewed = if let Some(proven) = &report.proven {
        let (old, new) = (record.plan.label(), proven.plan().label());
        if old != new {
            progress.warn(&format!("the {old} libraries no longer work here; switched to the {new} ones"));
        }
        record.reproven(proven, topology, root, record.wanted)
    } else if let Some(check) = report.undecided().filter(|check| check.cause == Some(crate::cause::Cause::OUT_OF_VRAM))
    {
        progress.warn(&format!("the proof is put off: {}", check.detail));
        return Ok(record.clone());
    } else {
        // Whatever the user does to any ROCm is worth another try.
        let mut failed = Record { failure: Some(report.detail()), ..record.clone() };
        let rocm = host
            .rocm
            .iter()
            .flat_map(|rocm| rocm.lib.read_dir())
            .flatten()
            .flatten()
            .filter(|entry| crate::manifests::rocm::is_rocm_library(&entry.file_name().to_string_lossy()));
        failed.watched.extend(rocm.map(|entry| entry.path()).chain([root.locate("/opt"), "/etc/ld.so.cache".into()]));
        failed.watched.sort();
        failed.watched.dedup();
        Record { fingerprint: Some(failed.fingerprint_of(topology, root)), ..failed }
    };
    // Unrecorded, the proof is only done again next time.
    let _ = notebook.map(|notebook| notebook.write_record(&renewed));
    Ok(renewed)
}
