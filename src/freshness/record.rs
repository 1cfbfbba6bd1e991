//! A build's proof holds until the kernel, the driver, the GPUs or one of the host's files that it loads has changed.

use std::path::PathBuf;

use crate::digest::{Key, Sha256};
use crate::domain::build::{BuildFailure, BuildKey, Record};
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::domain::verdict;
use crate::environment::Plan;
use crate::gfx::Backend;
use crate::host::{GpuChoice, Host, Lineup, Presence, Sysroot, Topology};
use crate::manifests::agreement;

pub fn is_current(record: &Record, topology: &Topology, root: &Sysroot) -> bool {
    record.fingerprint == Some(fingerprint(record, topology, root))
}

/// Hashes the parts of the host that the record's proof depends on, as they are now.
pub fn fingerprint(record: &Record, topology: &Topology, root: &Sysroot) -> Sha256 {
    record.plan.fingerprint(&record.watched, topology, root)
}

/// Returns the record with a failure that lasts until the host changes.
pub fn failed(record: &Record, failure: BuildFailure, host: &Host) -> Record {
    // Every ROCm is watched from now on, since any change to one may fix the build.
    let mut watched = [record.watched.clone(), host.rocm_libraries()].concat();
    watched.extend([host.root.locate("/opt"), "/etc/ld.so.cache".into()]);
    watched.extend(host.managed_folder.clone());
    watched.sort();
    watched.dedup();
    let failed = Record { failure: Some(failure), watched, bad_days: Vec::new(), put_off: None, ..record.clone() };
    Record { fingerprint: Some(fingerprint(&failed, &host.topology, &host.root)), ..failed }
}

/// Returns the build's flaws, if measuring them again on these GPUs would show nothing new.
pub fn known_flaws(record: &Record, host: &Host, gpus: &[GpuChoice]) -> Option<Vec<Flaw>> {
    let is_current = record.failure.is_none() && record.flaws_key == Some(flaws_key(record, host, gpus));
    if is_current { record.flaws.clone() } else { None }
}

/// Hashes everything that the result of `agreement` depends on.
pub fn flaws_key(record: &Record, host: &Host, gpus: &[GpuChoice]) -> Sha256 {
    Key::default()
        .with(fingerprint(record, &host.topology, &host.root))
        .with_all(host.topology.select(gpus))
        .with_all(agreement::TEXTS)
        .with_all(agreement::AGREEMENT.chosen_cases().iter().map(|case| &case.name))
        .finish()
}

/// Returns whether the GPUs that the build was proven on are still here.
pub fn presence(record: &Record, topology: &Topology, root: &Sysroot) -> Presence {
    let plan = &record.plan;
    let now = topology.lineup(plan.backend, &plan.gpus);
    if let Some(lineup) = record.lineup {
        return lineup.presence(now);
    }
    // A record of gfxup 0.1 does not list its GPUs, so any GPU that the build has code for will do.
    let needs_no_gpu = plan.backend == Backend::Cpu || record.proof < Proof::Inference;
    if needs_no_gpu || (record.failure.is_none() && is_current(record, topology, root)) {
        return Presence::Whole;
    }
    let targets = topology.targets(&topology.select(&plan.gpus));
    let has_code = plan.backend == Backend::Vulkan
        || targets.iter().any(|gfx| plan.drives.contains(gfx) || plan.gfx_override.is_some());
    if now != Lineup::default() && has_code { Presence::Whole } else { Presence::Gone }
}

/// Hashes a build together with its libraries and the host. `watched` are the host's files that it loads.
pub fn setup(build: BuildKey, plan: &Plan, watched: &[PathBuf], host: &Host) -> Sha256 {
    Key::default()
        .with(build.identity)
        .with(build.backend)
        .with(plan.label())
        .with_all(host.topology.select(&plan.gpus))
        .with(plan.fingerprint(watched, &host.topology, &host.root))
        .finish()
}

pub fn setup_of(record: &Record, host: &Host) -> Sha256 {
    setup(record.key(), &record.plan, &record.watched, host)
}

/// Returns the state of the host under which the workloads' verdicts on a kept build are filed now.
pub fn host_key(record: &Record, host: &Host) -> Sha256 {
    verdict::host_key(host.fingerprint(), &host.topology, &record.plan.gpus)
}
