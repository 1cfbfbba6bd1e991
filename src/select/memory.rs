//! Rejections and holds of earlier runs. Each is filed under all that bore on it, so that any change earns another try.

use crate::build::Record;
use crate::candidate::{Candidate, Lasting, Rejection};
use crate::choices::Choices;
use crate::digest::{Key, Sha256};
use crate::host::Host;

#[derive(Clone, Copy)]
pub struct HostState {
    /// The kernel, the GPUs, every ROCm and the Vulkan settings.
    pub fingerprint: Sha256,
    /// The loader's cache and search path.
    pub libraries: Sha256,
}

pub struct Memory {
    pub host: HostState,
    /// Of the workloads and their models.
    pub workloads: Sha256,
    pub rejections: Vec<(Sha256, Rejection)>,
}

pub(super) struct Occasion<'a> {
    pub host: &'a Host,
    pub choices: &'a Choices,
    pub active: Option<&'a Record>,
}

impl Memory {
    pub(super) fn key(&self, candidate: &Candidate, lasting: Lasting, occasion: &Occasion) -> Option<Sha256> {
        let Occasion { host, choices, active } = *occasion;
        let goal = choices.goal(host, candidate.backend);
        let key = Key::default()
            .with(env!("CARGO_PKG_VERSION"))
            .with(candidate.identity?)
            .with(self.host.fingerprint)
            .with(goal.backend)
            .with_all(host.topology.select(&goal.gpus))
            .with_all(&goal.targets)
            .with_all(&goal.require)
            .with(goal.proof);
        match lasting {
            Lasting::ThisRun => None,
            Lasting::Host => Some(key.finish()),
            Lasting::Libraries => Some(key.with(self.host.libraries).finish()),
            Lasting::Hold | Lasting::Outdone => {
                let asked = key.with_all(choices.backend).with_all(&choices.tag).with_all(choices.publisher());
                Some(asked.with(self.workloads).with(&active?.build.id).with(lasting == Lasting::Hold).finish())
            }
        }
    }
}
