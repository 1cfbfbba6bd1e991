//! The kinds of build that this host and these choices allow, best first.

use crate::domain::build::Record;
use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::proof::Proof;
use crate::gfx::{Backend, Gfx};
use crate::host::{Access, Barrier, Host};
use crate::manifests::targets;
use crate::publisher::Kind;

/// Why no build can work, known before anything is downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfReach {
    Gpu,
    RocmWithoutGpu,
    Rocm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    Prebuilt(Backend),
    Source(Backend),
}

impl Rung {
    pub fn backend(self) -> Backend {
        let (Self::Prebuilt(backend) | Self::Source(backend)) = self;
        backend
    }

    pub fn kind(self) -> Kind {
        if let Self::Prebuilt(backend) = self { Kind::Prebuilt(backend) } else { Kind::Source }
    }
}

pub fn rungs(host: &Host, choices: &Choices) -> Result<Vec<Rung>, OutOfReach> {
    let backends = backends(host, choices)?;
    let mut rungs = Vec::new();
    for backend in backends.iter().copied() {
        match &choices.source {
            SourceChoice::Fallback if backend == Backend::Rocm => {
                rungs.extend([Rung::Prebuilt(backend), Rung::Source(backend)])
            }
            SourceChoice::Fallback | SourceChoice::Never => rungs.push(Rung::Prebuilt(backend)),
            _ => return Ok(vec![Rung::Source(backend)]),
        }
    }
    if let Some(locked) = &choices.locked {
        // A lock names one build for this host; there is no falling back from it.
        rungs.retain(|rung| locked.iter().any(|asset| asset.kind == rung.kind()));
        let best = rungs.first().map(|rung| rung.backend());
        rungs.retain(|rung| Some(rung.backend()) == best);
    }
    Ok(rungs)
}

/// The backends that may be used, best first.
pub fn backends(host: &Host, choices: &Choices) -> Result<Vec<Backend>, OutOfReach> {
    let topology = &host.topology;
    let scope = choices.scope(host, Backend::Rocm);
    let is_for_elsewhere = !choices.gfx.is_empty() && scope.proof < Proof::Inference;
    let selected: Vec<_> = topology.select(&scope.gpus).into_iter().map(|place| &topology.gpus[place]).collect();
    let is_withheld = selected.is_empty()
        && topology.other_gpus.is_empty()
        && topology.unreachable.iter().any(|card| card.obstacle == Barrier::Withheld);
    let cannot_open = selected.iter().any(|gpu| matches!(gpu.access, Access::Denied | Access::Failing(_)));
    let is_supported = |gfx: Gfx| targets::by_gfx(gfx).is_none_or(|target| !target.vulkan_only);
    let has_rocm = topology.is_rocm_usable() && selected.iter().all(|gpu| gpu.gfx.is_some_and(is_supported));
    match choices.backend {
        Some(Backend::Cpu) => Ok(vec![Backend::Cpu]),
        backend if is_for_elsewhere => Ok(vec![backend.unwrap_or(Backend::Rocm)]),
        _ if cannot_open || is_withheld => Err(OutOfReach::Gpu),
        Some(Backend::Rocm) if selected.is_empty() => Err(OutOfReach::RocmWithoutGpu),
        Some(Backend::Rocm) if !has_rocm => Err(OutOfReach::Rocm),
        Some(backend) => Ok(vec![backend]),
        None if has_rocm && prefers_vulkan(host, choices) => Ok(vec![Backend::Vulkan, Backend::Rocm]),
        None if has_rocm => Ok(vec![Backend::Rocm, Backend::Vulkan]),
        None if selected.is_empty() && topology.other_gpus.is_empty() => Ok(vec![Backend::Cpu]),
        None => Ok(vec![Backend::Vulkan]),
    }
}

/// Whether Vulkan ranks above ROCm here. It does on an APU that ROCm runs only under an override, and slowly, unless
/// the user has named a backend or a ROCm target.
fn prefers_vulkan(host: &Host, choices: &Choices) -> bool {
    let topology = &host.topology;
    if choices.backend.is_some() || !choices.gfx.is_empty() || topology.is_wsl {
        return false;
    }
    let selected = topology.select(&choices.gpus);
    !selected.is_empty()
        && selected
            .into_iter()
            .all(|place| topology.gpus[place].gfx.and_then(targets::by_gfx).is_some_and(|target| target.prefers_vulkan))
}

/// How good a backend is on this host. A higher rank is better.
pub fn rank(host: &Host, choices: &Choices, backend: Backend) -> u8 {
    match backend {
        Backend::Cpu => 0,
        Backend::Vulkan if prefers_vulkan(host, choices) => 3,
        Backend::Vulkan => 1,
        Backend::Rocm => 2,
    }
}

/// Whether a build is flawed, or is of a lesser backend than this host's AMD hardware could have.
pub fn is_degraded(host: &Host, choices: &Choices, record: &Record) -> bool {
    is_lesser(host, choices, record.plan.backend) || record.flaws.as_ref().is_some_and(|flaws| !flaws.is_empty())
}

/// A backend that the user asked for never is.
pub fn is_lesser(host: &Host, choices: &Choices, backend: Backend) -> bool {
    let topology = &host.topology;
    // WSL2 does not tell whose GPU is behind /dev/dxg, so it may be AMD's.
    let has_unused_gpu = !topology.unreachable.is_empty() || topology.is_wsl;
    let has_amd = !topology.gpus.is_empty() || (backend == Backend::Cpu && has_unused_gpu);
    choices.leaves_backend_open() && has_amd && rank(host, choices, backend) < rank(host, choices, Backend::Rocm)
}
