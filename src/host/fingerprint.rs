//! Cheap summaries of the host, which change when a proof may no longer hold.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Host, Sysroot, Topology, kernel};
use crate::digest::Sha256;
use crate::manifests::rocm::is_rocm_library;
use crate::text;

impl Topology {
    /// The kernel, the driver and the GPUs.
    pub fn fingerprint(&self, root: &Sysroot) -> Sha256 {
        let gpus = self.gpus.iter().map(|gpu| format!("{} {:?} {:?}", gpu.target_name(), gpu.pci, gpu.access));
        let drivers = ["/sys/module/amdgpu/version", "/sys/module/nvidia/version"].map(|file| root.read(file));
        let vulkan = vulkan_drivers(root);
        let vulkan = text::list(vulkan.iter().map(|manifest| stamp(manifest)));
        Sha256::of(format!(
            "{:?} {drivers:?} {:?} {} {:?} {vulkan}",
            kernel(root),
            self.kfd,
            text::list(gpus),
            self.other_gpus
        ))
    }
}

impl Host {
    /// All that could change the verdict on a build that is not installed: the above, glibc and every ROCm.
    pub fn fingerprint(&self) -> Sha256 {
        let mut libraries: Vec<_> = (self.rocm.iter().flat_map(|rocm| rocm.lib.read_dir()).flatten().flatten())
            .filter(|entry| entry.file_name().to_str().is_some_and(|name| is_rocm_library(name) || name == "rocblas"))
            .map(|entry| format!("{} {}", entry.path().display(), stamp(&entry.path())))
            .collect();
        libraries.sort();
        Sha256::of(format!("{} {:?} {libraries:?}", self.topology.fingerprint(&self.root), self.os.glibc))
    }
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
