//! Strict serving: no start is better than a quiet run on the CPU.

use super::aside;
use super::host_change::{self, Ready};
use crate::diagnose::doctor;
use crate::domain::build::Record;
use crate::domain::proof::Proof;
use crate::domain::verdict::PastVerdict;
use crate::environment::{self, Inherited, masks};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::freshness;
use crate::gfx::Backend;
use crate::host::{Host, Lineup, Presence, Sysroot, Topology};
use crate::progress::Progress;
use crate::store::Store;
use crate::store::config::Config;

const VARIABLE: &str = "GFXUP_STRICT";

/// The variable outranks `config.toml`, and a bad file stops nothing.
pub fn is_on(store: &Store, user: &Inherited, progress: &dyn Progress) -> bool {
    let configured = || {
        Config::setting(store.home(), "strict")
            .inspect_err(|error| progress.warn(&error.to_string()))
            .is_ok_and(|on| on == Some(true))
    };
    if user.get(VARIABLE).is_some_and(|value| !value.is_empty()) { user.is_on(VARIABLE) } else { configured() }
}

/// For a GPU build that is about to load a model. A busy GPU, or any other doubt, lets it start.
pub fn insist(store: &Store, ready: &mut Ready, user: &Inherited, progress: &dyn Progress) -> Result<()> {
    let (root, Ready { record, topology, .. }) = (Sysroot::from_env()?, ready);
    let host = || store.on(Host::around(topology.clone(), root.clone()));
    // A build from an image has never had a GPU to lose.
    let has_none =
        record.proof < Proof::Inference && topology.lineup(record.plan.backend, &record.plan.gpus) == Lineup::default();
    if has_none || freshness::presence(record, topology, &root) != Presence::Whole {
        let finding = doctor::access(&host()).into_iter().next();
        let (cause, why) = finding.as_ref().map_or((Cause::NO_ROCM_DEVICE, Problem::GpuMissing), |finding| {
            (finding.cause.clone(), finding.detail.clone().into())
        });
        return Err(refusal(cause, why).hint(finding.map_or(Hint::CheckHost, |finding| finding.fix)));
    }
    let is_masked = match record.plan.backend {
        Backend::Rocm => !masks::describe(user).is_empty() && masks::visible(topology, user).is_empty(),
        _ => user.get(environment::VULKAN_MASK).is_some_and(|mask| mask.trim().is_empty()),
    };
    if is_masked {
        return Err(refusal(Cause::SILENT_CPU_FALLBACK, Problem::AllGpusMasked).hint(Hint::CheckHost));
    }
    let Some(recorded) = record.failure.clone() else {
        // An image is asked in the container that is about to run the tool.
        if record.build.image.is_none() && sees_no_device(store, record, topology, user) {
            return Err(refuse_without_device(record.plan.backend));
        }
        return Ok(());
    };
    let fresh = host_change::prove(store, &Record { put_off: None, ..record.clone() }, &host(), progress)?;
    if let Some(failure) = fresh.failure.as_ref().filter(|_| fresh.put_off.is_none()) {
        return Err(refusal(failure.cause.clone(), failure.detail.clone().into()).hint(Hint::Repair));
    }
    // A probe says nothing of files that it does not load, or of the user's own model.
    let is_of_workload = || {
        let host = freshness::host_key(&fresh, &host());
        let workloads = store.workload_keys();
        let is_against_it = |verdict: &PastVerdict| verdict.is_from_workloads(fresh.key(), host, &workloads);
        store.state().is_ok_and(|state| state.verdicts.iter().any(is_against_it))
    };
    if fresh.failure.is_none() && recorded.cause != Cause::MODIFIED_FILES && !is_of_workload() {
        let _ = store.proof_cache().map(|proof_cache| proof_cache.write_record(&fresh));
    }
    *record = fresh;
    Ok(())
}

pub(super) fn refuse_without_device(backend: Backend) -> Error {
    let problem = Problem::SeesNoDevice { backend: backend.device_prefix().into() };
    refusal(Cause::SILENT_CPU_FALLBACK, problem).hint(Hint::CheckHost)
}

fn refusal(cause: Cause, problem: Problem) -> Error {
    Error::failed(cause.clone(), Problem::StrictRefusal { cause: cause.clone(), problem: problem.into() })
}

/// A runtime can lose its GPU with no change that a fingerprint would show, so the build itself is asked.
fn sees_no_device(store: &Store, record: &Record, topology: &Topology, user: &Inherited) -> bool {
    let environment = environment::environment(&record.plan, &store.files(&record.build.id), topology, user);
    record.facts.has_flag("--list-devices")
        && aside::sees_no_device(&store.tools(&record.build), &environment, record.plan.backend)
}
