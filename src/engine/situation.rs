//! Reads the facts about the store and the host that `select` needs.

use crate::clock;
use crate::diagnose::doctor;
use crate::digest::Key;
use crate::domain::choices::Choices;
use crate::domain::workload::Workload;
use crate::environment::{self, Inherited};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::freshness;
use crate::gfx::Backend;
use crate::host::{Host, stamp};
use crate::publisher::Wheel;
use crate::select::{self, Aim, HostState, Kept, OutOfReach, PastVerdicts, Situation};
use crate::store::Store;

/// Says whether to try a build that an earlier run rejected while the host was as it is now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    Always,
}

pub fn read(
    store: &Store,
    host: &Host,
    choices: &Choices,
    aim: Aim,
    retry: Retry,
    wheels: Vec<Wheel>,
) -> Result<Situation> {
    let state = store.state()?;
    let mut kept = Vec::new();
    for record in store.kept()? {
        let is_current = retry == Retry::Never && freshness::is_current(&record, &host.topology, &host.root);
        kept.push(Kept { record, is_current });
    }
    let workloads = store.workloads().unwrap_or_default();
    let ways_back = store.services()?.needed_builds(&store.label(), clock::seconds_now());
    let ways_back = kept.iter().filter(|kept| ways_back.contains(&kept.record.build.id)).map(|kept| kept.record.key());
    let needed_builds = workloads.iter().flat_map(Workload::needed_builds).chain(ways_back).collect();
    let previous = kept.get(1).map(|kept| kept.record.key());
    Ok(Situation {
        aim,
        host: host.clone(),
        choices: choices.clone(),
        active: store.active_if_any()?,
        kept,
        shared: store.shared()?,
        stepped_back: state.stepped_back,
        past: PastVerdicts {
            host: host_state(host, &wheels),
            workloads: freshness::workload_keys(&store.label(), &workloads),
            verdicts: if retry == Retry::Never { state.verdicts } else { Vec::new() },
        },
        needed_builds,
        earlier_references: workloads.iter().filter_map(|workload| workload.reference_under(previous?)).collect(),
        accepted: Vec::new(),
        wheels,
    })
}

/// Hashes everything whose change earns a rejected build another try. That includes the runtimes on offer.
fn host_state(host: &Host, wheels: &[Wheel]) -> HostState {
    let user = Inherited::for_proof();
    let fingerprint = host.fingerprint();
    let mut key = Key::default().with(fingerprint).with_all(wheels.iter().filter_map(|wheel| wheel.sha256));
    let others = [environment::VULKAN_MASK, environment::KPACK_FILES, environment::KPACK_FIRST];
    for name in environment::VULKAN_DRIVER_CHOICE.iter().chain(&others) {
        key = key.with_all(user.get(name));
    }
    let libraries =
        Key::default().with(stamp("/etc/ld.so.cache".as_ref())).with_all(user.get(environment::LIBRARY_PATH));
    HostState { fingerprint, with_options: key.finish(), libraries: libraries.finish() }
}

/// Returns the backends that may be used. The error says what keeps the GPU out of reach, and how to fix that.
pub fn backends(host: &Host, choices: &Choices) -> Result<Vec<Backend>> {
    select::backends(host, choices).map_err(|out_of_reach| {
        let findings = doctor::access(host);
        let cause = findings.first().map_or(Cause::NO_ROCM_DEVICE, |first| first.cause.clone());
        let reason = findings.first().map(|first| first.detail.clone());
        let (problem, otherwise) = match out_of_reach {
            OutOfReach::Gpu => (Problem::GpuOutOfReach { reason }, Hint::DoWithoutGpu),
            OutOfReach::RocmWithoutGpu => (Problem::RocmOutOfReach { reason }, Hint::NameOtherGpu),
            OutOfReach::Rocm => (Problem::RocmOutOfReach { reason }, Hint::OrVulkan),
        };
        Error::needs_user(cause, problem).hints(findings.into_iter().map(|finding| finding.fix)).hint(otherwise)
    })
}
