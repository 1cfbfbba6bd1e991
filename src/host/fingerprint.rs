//! Cheap summaries of the host, which change when a proof may no longer hold.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Access, Host, Rocm, Sysroot, Topology, kernel};
use crate::digest::{Key, Sha256};
use crate::folder::names;
use crate::manifests::rocm::is_rocm_library;
use crate::text;

impl Topology {
    /// The kernel, the driver and the GPUs. Stored records hold this hash, so its text is frozen.
    pub fn fingerprint(&self, root: &Sysroot) -> Sha256 {
        let access = |access| match access {
            // A launcher does not open the devices, so it cannot see one fail, and must get the same fingerprint.
            Access::Ok | Access::Failing(_) => "Ok",
            Access::Missing => "Missing",
            Access::Denied => "Denied",
            Access::Withheld => "Withheld",
        };
        let gpus = self
            .gpus
            .iter()
            .map(|gpu| format!("{} {} {}", gpu.target_name(), spelled(gpu.pci.clone()), access(gpu.access)));
        let drivers = ["/sys/module/amdgpu/version", "/sys/module/nvidia/version"].map(|file| spelled(root.read(file)));
        Sha256::of(format!(
            "{} [{}] {} {} [{}] {}",
            spelled(kernel(root)),
            text::list(drivers),
            access(self.kfd),
            text::list(gpus),
            text::list(self.other_gpus.iter().map(|vendor| format!("\"{vendor}\""))),
            text::list(vulkan_drivers(root).iter().map(|manifest| stamp(manifest)))
        ))
    }
}

impl Host {
    pub fn rocm_libraries(&self) -> Vec<PathBuf> {
        let inside = |lib: &PathBuf| {
            let libraries = names(lib).into_iter().filter(|name| is_rocm_library(name) || name == "rocblas");
            libraries.map(|name| lib.join(name)).collect::<Vec<_>>()
        };
        self.every_rocm().flat_map(Rocm::folders).flat_map(inside).collect()
    }

    /// All that could change the verdict on a build that is not installed: the above, glibc and every ROCm.
    pub fn fingerprint(&self) -> Sha256 {
        let libraries = self.rocm_libraries().into_iter().map(|path| format!("{} {}", path.display(), stamp(&path)));
        Key::default().with(self.topology.fingerprint(&self.root)).with_all(&self.os.glibc).with_all(libraries).finish()
    }
}

/// A value that may be absent, as the frozen fingerprints write it.
pub fn spelled(value: Option<String>) -> String {
    value.map_or("None".into(), |text| format!("Some(\"{text}\")"))
}

/// Changes when the file is replaced or written, even with its size and modification time kept.
pub fn stamp(path: &Path) -> String {
    path.metadata().map_or("absent".into(), |file| format!("{}:{}.{}", file.len(), file.ctime(), file.ctime_nsec()))
}

pub(super) fn vulkan_drivers(root: &Sysroot) -> Vec<PathBuf> {
    let folders = ["/usr/share", "/usr/local/share", "/etc", "/run/opengl-driver/share"];
    folders
        .iter()
        .flat_map(|folder| root.glob(format!("{folder}/vulkan/icd.d/*")))
        .map(|path| root.locate(path))
        .collect()
}
