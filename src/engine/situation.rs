//! Reads what `select` decides by.

use crate::clock;
use crate::diagnose::doctor;
use crate::digest::Key;
use crate::domain::choices::Choices;
use crate::domain::verdict::WorkloadKeys;
use crate::domain::workload::Workload;
use crate::environment::{self, Inherited};
use crate::error::{Cause, Error, Hint, Result};
use crate::gfx::Backend;
use crate::host::{Host, stamp};
use crate::publisher::Wheel;
use crate::select::{self, Aim, HostState, Kept, OutOfReach, PastVerdicts, Situation};
use crate::store::Store;

/// What to do with a build that an earlier run rejected on this same host state.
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
    let (state, user) = (store.state()?, Inherited::for_proof());
    let others = [environment::VULKAN_MASK, environment::KPACK_FILES, environment::KPACK_FIRST];
    let variables = environment::VULKAN_DRIVER_CHOICE.iter().chain(&others);
    // A runtime that has come within reach is worth another try too.
    let key = Key::default().with(host.fingerprint()).with_all(wheels.iter().filter_map(|wheel| wheel.sha256));
    let fingerprint = variables.fold(key, |key, name| key.with_all(user.get(name))).finish();
    let libraries =
        Key::default().with(stamp("/etc/ld.so.cache".as_ref())).with_all(user.get(environment::LIBRARY_PATH)).finish();
    let kept = store.kept()?.into_iter().map(|record| Kept {
        is_current: retry == Retry::Never && record.is_current(&host.topology, &host.root),
        record,
    });
    let workloads = store.workloads().unwrap_or_default();
    let kept: Vec<_> = kept.collect();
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
            host: HostState { fingerprint, libraries },
            workloads: WorkloadKeys::new(&store.label(), &workloads),
            verdicts: if retry == Retry::Never { state.verdicts } else { Vec::new() },
        },
        needed_builds,
        earlier_references: workloads.iter().filter_map(|workload| workload.reference_under(previous?)).collect(),
        accepted: Vec::new(),
        wheels,
    })
}

/// The backends that may be used, or what keeps the GPU out of reach and how to mend that.
pub fn backends(host: &Host, choices: &Choices) -> Result<Vec<Backend>> {
    select::backends(host, choices).map_err(|out_of_reach| {
        let (what, otherwise) = match out_of_reach {
            OutOfReach::Gpu => ("the GPU", Hint::DoWithoutGpu),
            OutOfReach::RocmWithoutGpu => ("ROCm", Hint::NameOtherGpu),
            OutOfReach::Rocm => ("ROCm", Hint::OrVulkan),
        };
        let findings = doctor::access(host);
        let unsupported = (Cause::NO_ROCM_DEVICE, "this machine has no AMD GPU that ROCm supports");
        let (cause, why) = findings.first().map_or(unsupported, |first| (first.cause.clone(), &first.detail));
        let error = Error::needs_user(cause, format!("{what} is out of reach: {why}"));
        error.hints(findings.into_iter().map(|finding| finding.fix)).hint(otherwise)
    })
}
