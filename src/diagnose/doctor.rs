//! What is wrong with the host itself, and the exact fix for each thing.

use crate::environment::{self, Inherited, masks};
use crate::error::{Cause, Hint};
use crate::gfx::Gfx;
use crate::host::{Gpu, GpuChoice, Host, Rocm};
use crate::manifests::hazards::{HAZARDS, Hazard};
use crate::manifests::targets;
use crate::text;

pub use super::access::access;
pub use super::finding::{Finding, Severity};

pub fn examine(host: &Host, choices: &[GpuChoice], user: &Inherited) -> Vec<Finding> {
    let selected = host.topology.select(choices);
    let gpus: Vec<_> = selected.iter().map(|place| &host.topology.gpus[*place]).collect();
    let mut findings = access(host);
    findings.extend(overrides(&gpus, user));
    findings.extend(visibility(host, &selected, user));
    findings.extend(host.rocm.iter().filter_map(mixed_rocm));
    findings.extend(rocm_on_library_path(host, user));
    findings.extend(HAZARDS.hazards.iter().filter(|hazard| applies(hazard, host, &gpus)).map(|hazard| {
        let severity = if hazard.fault { Severity::Fault } else { Severity::Warning };
        Finding::new(severity, hazard.cause.clone(), &hazard.detail, Hint::Worded(hazard.fix.clone()))
    }));
    if host.os.glibc.is_none() {
        let detail = "this system has no glibc, which every prebuilt llama.cpp needs";
        findings.push(Finding::new(Severity::Warning, Cause::MISSING_INTERPRETER, detail, Hint::UseGlibc));
    }
    findings
}

fn overrides(gpus: &[&Gpu], user: &Inherited) -> Option<Finding> {
    let value = user.get(environment::OVERRIDE).filter(|_| !gpus.is_empty())?;
    let setting = format!("`{}={}`", environment::OVERRIDE, text::excerpt(&value));
    let fix = Hint::Unset(vec![environment::OVERRIDE]);
    let real: Vec<_> = gpus.iter().filter_map(|gpu| gpu.gfx).collect();
    let (severity, detail) = match Gfx::from_override(&value) {
        None => (Severity::Fault, format!("{setting} is not of the form x.y.z, so ROCm cannot start")),
        Some(posed) => match real.iter().find(|gfx| !targets::may_pose_as(**gfx, posed)) {
            Some(gfx) => (Severity::Fault, format!("{setting} makes ROCm run {posed} code on a {gfx}")),
            None => {
                (Severity::Note, format!("{setting} suits this GPU, but the launchers set it themselves where needed"))
            }
        },
    };
    Some(Finding::new(severity, Cause::WRONG_GFX_OVERRIDE, detail, fix))
}

fn visibility(host: &Host, selected: &[usize], user: &Inherited) -> Option<Finding> {
    let topology = Some(&host.topology).filter(|topology| topology.gpus.iter().any(|gpu| gpu.rocm_index.is_some()))?;
    let set = masks::describe(user);
    let visible = masks::visible(topology, user);
    let unset = || Hint::Unset(masks::VARIABLES.into_iter().filter(|name| user.get(name).is_some()).collect());
    let integrated = visible.iter().find(|place| !selected.contains(place) && topology.gpus[**place].integrated);
    match integrated.map(|place| topology.gpus[*place].target_name()) {
        _ if visible.is_empty() => {
            Some(Finding::new(Severity::Fault, Cause::NO_ROCM_DEVICE, format!("{set} hides every GPU"), unset()))
        }
        Some(target) if set.is_empty() => Some(Finding::new(
            Severity::Note,
            Cause::IGPU_VISIBLE,
            format!(
                "an integrated GPU ({target}) sits beside the discrete card and can crash ROCm builds; the launchers hide it"
            ),
            Hint::MaskForOtherBuilds(masks::selecting(topology, selected)),
        )),
        Some(target) => Some(Finding::new(
            Severity::Fault,
            Cause::IGPU_VISIBLE,
            format!("{set} exposes the integrated GPU ({target})"),
            unset(),
        )),
        None if selected.iter().any(|place| !visible.contains(place)) => {
            Some(Finding::new(Severity::Note, Cause::NO_ROCM_DEVICE, format!("{set} hides some of the GPUs"), unset()))
        }
        None => None,
    }
}

/// The sonames of HIP, rocBLAS and hipBLAS move together: 6 with 4 and 2, 7 with 5 and 3.
fn mixed_rocm(rocm: &Rocm) -> Option<Finding> {
    let hip = *text::numbers(rocm.hip_soname.as_ref()?).last().filter(|hip| (6..=7).contains(*hip))?;
    let has = |name: &str, number: u64| rocm.lib.join(format!("{name}.so.{number}")).exists();
    let (name, _) = [("librocblas", hip - 2), ("libhipblas", hip - 4)]
        .into_iter()
        .find(|(name, expected)| !has(name, *expected) && (0..10).any(|number| has(name, number)))?;
    let detail = format!("`{}` mixes ROCm releases: its {name} does not belong with HIP {hip}", rocm.lib.display());
    Some(Finding::new(Severity::Warning, Cause::SYMBOL_MISMATCH, detail, Hint::ReinstallRocm))
}

/// The loader pairs any HIP with any ROCr, as the latter never changes its soname.
fn rocm_on_library_path(host: &Host, user: &Inherited) -> Option<Finding> {
    let path = user.get(environment::LIBRARY_PATH).unwrap_or_default();
    let first = |stem: &str| {
        let has_it = |folder: &&str| {
            std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .any(|file| file.file_name().to_string_lossy().starts_with(stem))
        };
        std::fs::canonicalize(path.split(':').find(has_it)?).ok()
    };
    let (detail, fix) = match (first("libhsa-runtime64.so"), first("libamdhip64.so")) {
        (Some(rocr), hip) if hip.as_ref() != Some(&rocr) => (
            format!("`LD_LIBRARY_PATH` puts the ROCr in `{}` under another origin's HIP", rocr.display()),
            Hint::TrimLibraryPath,
        ),
        _ if host.rocm.len() > 1 => {
            let installs = host.rocm.iter().map(|rocm| format!("`{}`", rocm.lib.display()));
            (
                format!("several ROCm installs can be mixed by the loader: {}", text::list(installs)),
                Hint::RemoveUnusedRocm,
            )
        }
        _ => return None,
    };
    Some(Finding::new(Severity::Warning, Cause::SYMBOL_MISMATCH, detail, fix))
}

fn applies(hazard: &Hazard, host: &Host, gpus: &[&Gpu]) -> bool {
    let any_exists = |patterns: &[String]| patterns.iter().any(|pattern| !host.root.glob(pattern).is_empty());
    let has_version = |rocm: &Rocm, bad: &[String]| {
        let stated =
            std::fs::read(rocm.prefix.join(".info/version")).map(|bytes| text::decode(&bytes)).unwrap_or_default();
        bad.iter().any(|version| stated.trim().starts_with(version))
    };
    let is_affected = |gpu: &&Gpu| {
        let card_file = |name: &str| host.root.read(format!("/sys/bus/pci/devices/{}/{name}", gpu.pci.as_ref()?));
        hazard.gfx.is_none_or(|gfx| gpu.gfx == Some(gfx))
            && hazard.card_file.as_ref().is_none_or(|(name, bad)| card_file(name).as_ref() == Some(bad))
            && (!hazard.lacks_cwsr || (gpu.rocm_index.is_some() && !gpu.has_cwsr_sizes && !host.topology.is_wsl))
    };
    gpus.iter().any(is_affected)
        && hazard.distro.as_ref().is_none_or(|distro| host.os.id == *distro || host.os.id_like.contains(distro))
        && hazard.rocm.as_ref().is_none_or(|bad| host.rocm.iter().any(|rocm| has_version(rocm, bad)))
        && hazard.any_file.as_deref().is_none_or(any_exists)
        && !any_exists(&hazard.no_file)
}
