//! Files verdicts in the record of earlier runs, and finds those that still count.

use crate::digest::{Key, Sha256};
use crate::domain::build::Record;
use crate::domain::candidate::{Candidate, Expiry, Rejection};
use crate::domain::choices::Choices;
use crate::domain::verdict::{self, PastVerdict, WorkloadKeys};
use crate::host::Host;

#[derive(Clone, Copy)]
pub struct HostState {
    /// The hash of the kernel, the GPUs and every ROCm.
    pub fingerprint: Sha256,
    /// The hash of the same, together with the Vulkan settings and the runtimes on offer.
    pub with_options: Sha256,
    /// The hash of the loader's cache and search path.
    pub libraries: Sha256,
}

pub struct PastVerdicts {
    pub host: HostState,
    pub workloads: WorkloadKeys,
    pub verdicts: Vec<PastVerdict>,
}

pub(super) struct Occasion<'a> {
    pub host: &'a Host,
    pub choices: &'a Choices,
    pub active: Option<&'a Record>,
}

impl PastVerdicts {
    /// Returns `None` if the verdict is not to be remembered.
    pub(super) fn file(
        &self,
        candidate: &Candidate,
        expiry: Expiry,
        rejection: &Rejection,
        occasion: &Occasion,
    ) -> Option<PastVerdict> {
        let workload = rejection.workload.as_ref().and_then(|name| self.workloads.of(name));
        let host = if workload.is_some() {
            self.key_for_workloads(candidate, occasion)
        } else {
            self.key_for_checks(candidate, expiry, occasion)?
        };
        Some(PastVerdict {
            build: Some(candidate.key()?),
            expiry,
            host: Some(host),
            workload,
            rejection: rejection.clone(),
        })
    }

    /// The verdicts on `candidate` whose host and workload have not changed since.
    pub(super) fn on(&self, candidate: &Candidate, occasion: &Occasion) -> Vec<&PastVerdict> {
        let Some(build) = candidate.key() else { return Vec::new() };
        let still_counts = |verdict: &&PastVerdict| match verdict.workload {
            Some(_) => verdict.is_from_workloads(build, self.key_for_workloads(candidate, occasion), &self.workloads),
            None => verdict.host == self.key_for_checks(candidate, verdict.expiry, occasion),
        };
        self.verdicts.iter().filter(|verdict| verdict.build == Some(build)).filter(still_counts).collect()
    }

    fn key_for_workloads(&self, candidate: &Candidate, occasion: &Occasion) -> Sha256 {
        let gpus = occasion.choices.scope(occasion.host, candidate.backend).gpus;
        verdict::host_key(self.host.fingerprint, &occasion.host.topology, &gpus)
    }

    /// A verdict of the checks depends on what was asked for, and a hold on the active build too.
    fn key_for_checks(&self, candidate: &Candidate, expiry: Expiry, occasion: &Occasion) -> Option<Sha256> {
        let Occasion { host, choices, active } = *occasion;
        let scope = choices.scope(host, candidate.backend);
        let key = Key::default()
            .with(env!("CARGO_PKG_VERSION"))
            .with(candidate.identity?)
            .with(self.host.with_options)
            .with(candidate.backend)
            .with_all(host.topology.select(&scope.gpus))
            .with_all(&scope.targets)
            .with_all(&choices.require)
            .with(scope.proof);
        match expiry {
            Expiry::ThisRun | Expiry::FailedOnce | Expiry::StaysBehind => None,
            Expiry::Host => Some(key.finish()),
            Expiry::Libraries => Some(key.with(self.host.libraries).finish()),
            Expiry::Hold | Expiry::Outdone => {
                let asked = key.with_all(choices.backend).with_all(&choices.tag).with_all(choices.publisher());
                Some(asked.with(self.workloads.digest()).with(&active?.build.id).finish())
            }
        }
    }
}
