//! What to try and in what order. Pure: a host and the user's choices go in, rungs and reasons come out.

use crate::cause::Cause;
use crate::checks::Proof;
use crate::choices::{Choices, SourceChoice};
use crate::diagnose::doctor;
use crate::error::{Error, Result};
use crate::gfx::{Backend, Gfx};
use crate::hint::Hint;
use crate::host::{Access, Host, Obstacle};
use crate::manifests::targets;
use crate::publisher::{ARCH, Asset, Kind};
use crate::text;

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

/// The ladder for this host, best rung first. A fault of the host's is an error here, before anything is downloaded.
pub fn rungs(host: &Host, choices: &Choices) -> Result<Vec<Rung>> {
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
pub fn backends(host: &Host, choices: &Choices) -> Result<Vec<Backend>> {
    let topology = &host.topology;
    let goal = choices.goal(host, Backend::Rocm);
    let is_for_elsewhere = !choices.gfx.is_empty() && goal.proof < Proof::Inference;
    let selected: Vec<_> = topology.select(&goal.gpus).into_iter().map(|place| &topology.gpus[place]).collect();
    let is_withheld = selected.is_empty()
        && topology.other_gpus.is_empty()
        && topology.unreachable.iter().any(|card| card.obstacle == Obstacle::Withheld);
    let is_denied = selected.iter().any(|gpu| gpu.access == Access::Denied);
    let is_supported = |gfx: Gfx| targets::by_gfx(gfx).is_none_or(|target| !target.vulkan_only);
    let has_rocm = topology.is_rocm_usable() && selected.iter().all(|gpu| gpu.gfx.is_some_and(is_supported));
    let out_of_reach = |what: &str| {
        let findings = doctor::access(host);
        let (cause, why) = findings
            .first()
            .map_or((Cause::NO_ROCM_DEVICE, "this machine has no AMD GPU that ROCm supports"), |first| {
                (first.cause.clone(), &first.detail)
            });
        Error::needs_user(cause, format!("{what} is out of reach: {why}"))
            .hints(findings.iter().map(|finding| finding.fix.clone()))
    };
    match choices.backend {
        Some(Backend::Cpu) => Ok(vec![Backend::Cpu]),
        backend if is_for_elsewhere => Ok(vec![backend.unwrap_or(Backend::Rocm)]),
        _ if is_denied || is_withheld => Err(out_of_reach("the GPU").hint(Hint::DoWithoutGpu)),
        Some(Backend::Rocm) if selected.is_empty() => Err(out_of_reach("ROCm").hint(Hint::NameOtherGpu)),
        Some(Backend::Rocm) if !has_rocm => Err(out_of_reach("ROCm").hint(Hint::OrVulkan)),
        Some(backend) => Ok(vec![backend]),
        None if has_rocm => Ok(vec![Backend::Rocm, Backend::Vulkan]),
        None if selected.is_empty() && topology.other_gpus.is_empty() => Ok(vec![Backend::Cpu]),
        None => Ok(vec![Backend::Vulkan]),
    }
}

/// Whether `backend` is less than this host's AMD hardware could have, without the user having asked for it.
pub fn is_degraded(host: &Host, choices: &Choices, backend: Backend) -> bool {
    let topology = &host.topology;
    let has_amd = !topology.gpus.is_empty() || (backend == Backend::Cpu && !topology.unreachable.is_empty());
    choices.backend.is_none() && backend != Backend::Rocm && has_amd
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub asset: Asset,
    /// The target whose code the GPUs would have to run in place of their own.
    pub substitute: Option<Gfx>,
    pub reason: String,
}

/// The asset of one release that best fits `targets`. A family covers its members and nothing else.
pub fn best_fit(assets: &[Asset], kind: Kind, targets: &[Gfx]) -> Option<Candidate> {
    let mut fitting: Vec<_> =
        assets.iter().filter(|asset| asset.kind == kind && (asset.arch == ARCH || kind == Kind::Source)).collect();
    // The one built for fewest targets is the smallest.
    fitting.sort_by_key(|asset| (asset.sha256.is_none(), asset.targets.len()));
    let candidate = |asset: &Asset, substitute, reason| Candidate { asset: asset.clone(), substitute, reason };
    if kind != Kind::Prebuilt(Backend::Rocm) {
        return fitting.first().map(|asset| candidate(asset, None, format!("its {kind} build")));
    }
    let covering = |wanted: &[Gfx]| fitting.iter().find(|asset| wanted.iter().all(|gfx| asset.targets.contains(gfx)));
    covering(targets).map(|asset| candidate(asset, None, format!("built for {}", text::list(targets)))).or_else(|| {
        targets::substitutes(targets).into_iter().find_map(|substitute| {
            let reason = format!(
                "has only {substitute} code, which needs HSA_OVERRIDE_GFX_VERSION={}",
                substitute.as_override()
            );
            covering(&[substitute]).map(|asset| candidate(asset, Some(substitute), reason))
        })
    })
}
