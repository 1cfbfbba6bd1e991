//! Settings of the host that cost memory or speed. gfxup only names them, and never changes one.

use super::doctor::{Finding, Severity};
use crate::environment::Inherited;
use crate::error::{Cause, Hint};
use crate::gfx::Backend;
use crate::host::{self, Gpu, GpuChoice, Host, packages};
use crate::manifests::guards::GUARDS;
use crate::text;

const GIB: u64 = 1 << 30;
const PAGE: u64 = 4096;
const UNIFIED_MEMORY: &str = "GGML_CUDA_ENABLE_UNIFIED_MEMORY";
const PLATFORM_PROFILE: &str = "/sys/firmware/acpi/platform_profile";

/// What bears on the findings of the active build.
pub struct Active<'a> {
    pub backend: Backend,
    pub number: Option<u64>,
    pub flags: &'a [String],
}

pub fn examine(host: &Host, choices: &[GpuChoice], user: &Inherited, active: Option<&Active>) -> Vec<Finding> {
    let gpus: Vec<_> = host.topology.select(choices).into_iter().map(|place| &host.topology.gpus[place]).collect();
    let of_each = gpus.iter().flat_map(|gpu| [gtt_limit(host, gpu), small_bar(host, gpu), low_clocks(host, gpu)]);
    let of_host = [
        amdvlk(host, user),
        active.and_then(|active| gtt_spill(host, choices, user, active.backend)),
        unified_memory(&gpus, user, active),
        quiet_platform(host, &gpus),
        hidden_large_gpu(host, choices),
    ];
    of_each.chain(of_host).flatten().filter(|_| !gpus.is_empty()).chain(nixos_loader(host, user)).collect()
}

/// An APU with more memory than the card that is used in its place. Whoever named their GPUs has seen it.
pub fn hidden_large_gpu(host: &Host, choices: &[GpuChoice]) -> Option<Finding> {
    let gpus = &host.topology.gpus;
    let selected = host.topology.select(choices);
    let card =
        selected.iter().map(|place| &gpus[*place]).max_by_key(|gpu| gpu.memory_bytes).filter(|_| choices.is_empty())?;
    let is_hidden = |(place, gpu): &(usize, &Gpu)| {
        !selected.contains(place) && gpu.target_name() == "gfx1151" && gpu.memory_bytes > card.memory_bytes
    };
    let (place, apu) = gpus.iter().enumerate().find(is_hidden)?;
    let detail = format!(
        "{} and its {} GiB are hidden, as the discrete {} ({} GiB) is used in its place",
        apu.name,
        gib(apu.memory_bytes?),
        card.name,
        gib(card.memory_bytes?)
    );
    Some(Finding::new(Severity::Note, Cause::HIDDEN_LARGE_GPU, detail, Hint::UseLargeGpu(place)))
}

fn gtt_limit(host: &Host, gpu: &Gpu) -> Option<Finding> {
    let vram = bytes(host, gpu, "mem_info_vram_total").filter(|_| gpu.integrated)?;
    let gtt = bytes(host, gpu, "mem_info_gtt_total")?;
    let memory = host::memory_total(&host.root)?;
    let pages = raised_limit(vram, gtt, memory)? / PAGE;
    let module = if host.root.exists("/sys/module/amdttm") { "amdttm" } else { "ttm" };
    let is_overridden = host.root.read("/proc/cmdline").is_some_and(|line| line.contains("amdgpu.gttsize"))
        || host.root.read("/sys/module/amdgpu/parameters/gttsize").is_some_and(|size| size != "-1");
    let overriding = if is_overridden { "; `amdgpu.gttsize` sets that limit now, and must go" } else { "" };
    let detail = format!(
        "only {} of {} GiB usable by the GPU, so a larger model does not fit{overriding}",
        gib(vram + gtt),
        gib(vram + memory)
    );
    Some(Finding::new(Severity::Warning, Cause::GTT_LIMIT, detail, Hint::RaiseGtt { module, pages }))
}

/// If the GPU can use under three quarters of all memory: the limit that leaves the system an eighth, at most 8 GiB.
fn raised_limit(vram: u64, gtt: u64, memory: u64) -> Option<u64> {
    let limit = memory - (memory / 8).min(8 * GIB);
    (u128::from(vram.checked_add(gtt)?) * 4 < u128::from(vram.checked_add(memory)?) * 3)
        .then_some(if limit >= 8 * GIB { limit / GIB * GIB } else { limit })
}

fn small_bar(host: &Host, gpu: &Gpu) -> Option<Finding> {
    let visible = bytes(host, gpu, "mem_info_vis_vram_total")?;
    let total = bytes(host, gpu, "mem_info_vram_total")?;
    let detail = format!(
        "resizable BAR is off: the CPU reaches {} MiB of the {} GiB on {}, which has made Vulkan generate several times slower",
        visible >> 20,
        gib(total),
        gpu.name
    );
    (!gpu.integrated && visible < total / 2)
        .then(|| Finding::new(Severity::Warning, Cause::SMALL_BAR, detail, Hint::ResizeBar))
}

fn low_clocks(host: &Host, gpu: &Gpu) -> Option<Finding> {
    let file = card_file(host, gpu, "power_dpm_force_performance_level")?;
    let level = host.root.read(&file).filter(|level| level == "low" || level.starts_with("profile_min"))?;
    let detail =
        format!("{} is held at its lowest clocks (`{}`), which slows every token", gpu.name, text::excerpt(&level));
    Some(Finding::new(
        Severity::Warning,
        Cause::LOW_POWER_PROFILE,
        detail,
        Hint::Paste(format!("echo auto | {}", packages::as_root(&format!("tee {}", text::shell_word(file))))),
    ))
}

fn quiet_platform(host: &Host, gpus: &[&Gpu]) -> Option<Finding> {
    let profile = host.root.read(PLATFORM_PROFILE).filter(|profile| {
        ["low-power", "quiet"].contains(&profile.as_str()) && gpus.iter().any(|gpu| gpu.integrated)
    })?;
    let detail = format!("the power profile is `{profile}`, which throttles the APU");
    Some(Finding::new(
        Severity::Note,
        Cause::LOW_POWER_PROFILE,
        detail,
        Hint::Paste("powerprofilesctl set performance".into()),
    ))
}

/// Installed beside RADV, AMDVLK makes itself the default.
fn amdvlk(host: &Host, user: &Inherited) -> Option<Finding> {
    let is_amdvlk = |name: &str| name.contains("amd_icd") || name.contains("amd_pro_icd");
    let drivers: Vec<_> =
        host.vulkan_drivers().iter().map(|manifest| host.root.host_path(manifest).display().to_string()).collect();
    let named = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"]
        .iter()
        .find_map(|name| user.get(name).filter(|files| !files.is_empty()));
    let has_radv = drivers.iter().any(|file| file.contains("radeon_icd"));
    let says = |name, word| user.get(name).is_some_and(|value| value.to_lowercase().contains(word));
    let prefers_radv = has_radv
        && named.as_ref().is_none_or(|files| files.contains("radeon_icd"))
        && (says("AMD_VULKAN_ICD", "radv")
            || says("VK_LOADER_DRIVERS_SELECT", "radeon")
            || says("VK_LOADER_DRIVERS_DISABLE", "amd"));
    let is_there = named.map_or(drivers.iter().any(|file| is_amdvlk(file)), |files| is_amdvlk(&files));
    let detail = "Vulkan takes the discontinued AMDVLK driver, which allows 2 GiB in one buffer where RADV allows 4, so large models and contexts fail to load";
    let radv = drivers.into_iter().filter(|file| file.contains("radeon_icd")).min_by_key(|file| file.contains("i686"));
    (is_there && !prefers_radv)
        .then(|| Finding::new(Severity::Warning, Cause::AMDVLK_SELECTED, detail, Hint::PreferRadv(radv)))
}

/// RADV may move a discrete card's weights to system memory though they fit, and leave them there.
pub fn gtt_spill(host: &Host, choices: &[GpuChoice], user: &Inherited, backend: Backend) -> Option<Finding> {
    const SETTING: &str = "nogttspill";
    let tests = user.get("RADV_PERFTEST").unwrap_or_default();
    let has_radv = host.vulkan_drivers().iter().any(|manifest| manifest.to_string_lossy().contains("radeon_icd"));
    let selected = host.topology.select(choices).into_iter().map(|place| &host.topology.gpus[place]);
    let used = |gpu: &Gpu| bytes(host, gpu, "mem_info_gtt_used").unwrap_or(0);
    let card = selected.filter(|gpu| !gpu.integrated).max_by_key(|gpu| used(gpu))?;
    let (severity, seen) = match used(card) {
        spilt if spilt >= GIB => (Severity::Warning, format!("; {} GiB are there now", gib(spilt))),
        _ => (Severity::Note, String::new()),
    };
    let detail = format!(
        "the RADV driver can spill weights from {} into system memory (GTT), which has made Vulkan several times slower{seen}",
        card.name
    );
    let wanted = text::join(tests.split(',').filter(|test| !test.is_empty()).chain([SETTING]), ",");
    let fix = Hint::Paste(format!("export RADV_PERFTEST={}", text::shell_word(wanted)));
    (backend == Backend::Vulkan && has_radv && !tests.contains(SETTING))
        .then(|| Finding::new(severity, Cause::GTT_SPILL, detail, fix))
}

fn unified_memory(gpus: &[&Gpu], user: &Inherited, active: Option<&Active>) -> Option<Finding> {
    let reads_value = |active: &Active| GUARDS.changes["unified-memory-off"].is_in(active.number, active.flags);
    let how = match user.is_on(UNIFIED_MEMORY) {
        true => "",
        false if active.is_some_and(reads_value) => return None,
        false => " for all but recent builds, as any value does",
    };
    let cost = if gpus.iter().any(|gpu| gpu.integrated) {
        "on an APU it has made llama-server fault at the first token"
    } else {
        "it lets a model spill into slow system memory"
    };
    let detail = format!(
        "`{UNIFIED_MEMORY}={}` turns unified memory on{how}; {cost}",
        text::excerpt(&user.get(UNIFIED_MEMORY)?)
    );
    Some(Finding::new(Severity::Warning, Cause::UNIFIED_MEMORY_VARIABLE, detail, Hint::Unset(vec![UNIFIED_MEMORY])))
}

fn nixos_loader(host: &Host, user: &Inherited) -> Option<Finding> {
    let loader =
        if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
    let real = host.root.locate(loader).canonicalize().unwrap_or(host.root.locate(loader));
    let is_stub = real.to_string_lossy().contains("stub-ld")
        || host.root.read(loader).is_none_or(|code| code.contains("Could not start dynamically linked"));
    let is_nixos = host.os.id == "nixos" || host.root.exists("/etc/NIXOS");
    let has_nix_ld = user.get("NIX_LD").is_some() || real.to_string_lossy().contains("nix-ld");
    let detail = "NixOS has no loader for programs built elsewhere, so no prebuilt llama.cpp can start";
    (is_nixos && is_stub && !has_nix_ld)
        .then(|| Finding::new(Severity::Warning, Cause::NIXOS_LOADER, detail, Hint::EnableNixLd))
}

fn card_file(host: &Host, gpu: &Gpu, name: &str) -> Option<String> {
    let by_address = gpu.pci.iter().map(|address| format!("/sys/bus/pci/devices/{address}/{name}"));
    let by_node =
        gpu.render_node.iter().map(|node| format!("{}/device/{name}", node.replace("/dev/dri", "/sys/class/drm")));
    by_address.chain(by_node).find(|file| host.root.exists(file))
}

fn bytes(host: &Host, gpu: &Gpu, name: &str) -> Option<u64> {
    host.root.read(card_file(host, gpu, name)?)?.parse().ok()
}

fn gib(bytes: u64) -> u64 {
    bytes.saturating_add(GIB / 2) / GIB
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_raised_limit_mends_the_finding_and_leaves_the_system_room() {
        for memory in [3, 7, 15, 30, 62, 123].map(|size| size * GIB) {
            let limit = raised_limit(GIB / 2, memory / 2, memory).unwrap();
            assert!(raised_limit(GIB / 2, limit, memory).is_none() && limit < memory - memory / 16);
        }
        assert_eq!(raised_limit(96 * GIB, 15 * GIB, 31 * GIB), None);
    }
}
