//! Rejections and holds of earlier runs. Each is filed under all that bore on it, so that any change earns another try.

use crate::digest::{Key, Sha256};
use crate::domain::build::{BuildKey, Record};
use crate::domain::candidate::{Candidate, Expiry, Rejection};
use crate::domain::choices::Choices;
use crate::host::Host;

#[derive(Clone, Copy)]
pub struct HostState {
    /// The kernel, the GPUs, every ROCm and the Vulkan settings.
    pub fingerprint: Sha256,
    /// The loader's cache and search path.
    pub libraries: Sha256,
}

pub struct PastVerdicts {
    pub host: HostState,
    /// Of the workloads and their models.
    pub workloads: Sha256,
    pub rejections: Vec<(Sha256, Rejection)>,
    /// No trial shows these, so no change of the host or the workloads earns another try.
    pub failed_in_service: Vec<(BuildKey, Rejection)>,
}

pub(super) struct Occasion<'a> {
    pub host: &'a Host,
    pub choices: &'a Choices,
    pub active: Option<&'a Record>,
}

impl PastVerdicts {
    pub(super) fn key(&self, candidate: &Candidate, expiry: Expiry, occasion: &Occasion) -> Option<Sha256> {
        let Occasion { host, choices, active } = *occasion;
        let scope = choices.scope(host, candidate.backend);
        let key = Key::default()
            .with(env!("CARGO_PKG_VERSION"))
            .with(candidate.identity?)
            .with(self.host.fingerprint)
            .with(candidate.backend)
            .with_all(host.topology.select(&scope.gpus))
            .with_all(&scope.targets)
            .with_all(&choices.require)
            .with(scope.proof);
        match expiry {
            Expiry::ThisRun => None,
            Expiry::Host => Some(key.finish()),
            Expiry::Libraries => Some(key.with(self.host.libraries).finish()),
            Expiry::Hold | Expiry::Outdone => {
                let asked = key.with_all(choices.backend).with_all(&choices.tag).with_all(choices.publisher());
                Some(asked.with(self.workloads).with(&active?.build.id).with(expiry == Expiry::Hold).finish())
            }
        }
    }
}
