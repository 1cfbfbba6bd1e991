//! The distribution, kernel, CPU and memory.

use serde::Serialize;

use super::Sysroot;
use crate::elf::platform::platform;
use crate::manifests::name_matches;
use crate::manifests::rocm::ROCM;
use crate::manifests::sandboxes::{SANDBOXES, Sandbox};
use crate::text;

/// systemd writes the name of the container's manager here.
const CONTAINER_MANAGER: &str = "/run/systemd/container";

#[derive(Clone, Default, Serialize)]
pub struct Os {
    pub id: String,
    pub id_like: Vec<String>,
    pub version: Option<String>,
    pub name: String,
    pub kernel: Option<String>,
    /// Of the loader that really runs programs here; `None` on musl.
    pub glibc: Option<String>,
    pub container: bool,
    /// The kind of container, if it is one that gfxup knows.
    #[serde(skip)]
    pub sandbox: Option<&'static Sandbox>,
    /// Whether `/usr` is an image that no package manager changes in place.
    pub immutable: bool,
    #[serde(skip)]
    pub variant: String,
}

impl Os {
    pub fn read(root: &Sysroot) -> Self {
        let release = root.read("/etc/os-release").or_else(|| root.read("/usr/lib/os-release")).unwrap_or_default();
        let field = |key: &str| {
            let pairs = release.lines().rev().filter_map(|line| line.split_once('='));
            let (_, value) = pairs.into_iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
            Some(text::excerpt(value.trim().trim_matches(['"', '\''])))
        };
        let word = |key| field(key).unwrap_or_default().to_lowercase();
        let sandbox = sandbox(root);
        Self {
            id: word("ID"),
            id_like: word("ID_LIKE").split_whitespace().map(str::to_owned).collect(),
            version: field("VERSION_ID"),
            name: field("PRETTY_NAME").or_else(|| field("NAME")).unwrap_or_else(|| "Linux".into()),
            kernel: kernel(root),
            glibc: platform().glibc.clone(),
            container: sandbox.is_some() || root.exists(CONTAINER_MANAGER),
            sandbox,
            immutable: root.exists("/run/ostree-booted"),
            variant: word("VARIANT_ID"),
        }
    }
}

fn sandbox(root: &Sysroot) -> Option<&'static Sandbox> {
    let manager = root.read(CONTAINER_MANAGER).unwrap_or_default();
    let cgroup = root.read("/proc/1/cgroup").unwrap_or_default();
    SANDBOXES.sandboxes.iter().find(|sandbox| {
        sandbox.files.iter().any(|file| root.exists(file))
            || sandbox.managers.contains(&manager)
            || sandbox.cgroups.iter().any(|part| cgroup.contains(part))
    })
}

pub fn kernel(root: &Sysroot) -> Option<String> {
    root.read("/proc/sys/kernel/osrelease").map(|release| text::excerpt(&release))
}

/// The instruction-set extensions that a native build may use here; `None` if the CPU does not say.
pub fn cpu_features(root: &Sysroot) -> Option<Vec<String>> {
    let info = root.read("/proc/cpuinfo")?;
    let line = info.lines().find(|line| line.starts_with("flags") || line.starts_with("Features"))?;
    let flags = line.split_once(':')?.1.split_whitespace();
    Some(
        flags
            .filter(|flag| ROCM.cpu_features.iter().any(|known| name_matches(known, flag)))
            .map(str::to_owned)
            .collect(),
    )
}

/// Bytes that a build can count on, within a container's limit.
pub fn memory_available(root: &Sysroot) -> Option<u64> {
    within_limits(root, meminfo(root, "MemAvailable:"))
}

/// The available memory with the GPU driver's pool of freed pages. `in_use` is the system memory that GPUs hold.
pub(super) fn memory_with_gpu_pool(root: &Sysroot, in_use: u64) -> Option<u64> {
    // Older kernels do not report the pool, so it is taken to be whatever no other figure accounts for.
    let unaccounted = || {
        let total = memory_total(root)?;
        let mut accounted = in_use;
        for field in ["MemFree:", "Buffers:", "Cached:", "AnonPages:", "Slab:", "PageTables:"] {
            accounted = accounted.saturating_add(meminfo(root, field)?);
        }
        Some(total.saturating_sub(accounted).saturating_sub(meminfo(root, "Hugetlb:").unwrap_or(0)).min(total / 2))
    };
    let pool = meminfo(root, "GPUReclaim:").or_else(unaccounted).unwrap_or(0);
    within_limits(root, meminfo(root, "MemAvailable:").map(|available| available.saturating_add(pool)))
}

fn within_limits(root: &Sysroot, free: Option<u64>) -> Option<u64> {
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    limits.iter().filter_map(|limit| root.read(limit)?.parse().ok()).chain(free).min()
}

pub fn memory_total(root: &Sysroot) -> Option<u64> {
    meminfo(root, "MemTotal:")
}

fn meminfo(root: &Sysroot, field: &str) -> Option<u64> {
    root.read("/proc/meminfo")?
        .lines()
        .find_map(|line| text::numbers(line.strip_prefix(field)?).first()?.checked_mul(1024))
}
