//! WSL2, where no file names the GPU and only `rocminfo` can.

use super::{Gpu, Sysroot};
use crate::manifests::targets;
use crate::{process, text};

pub const DEVICE: &str = "/dev/dxg";

/// Whether the kernel is WSL2's, which also runs the containers of Docker Desktop on Windows.
pub fn is_its_kernel(root: &Sysroot) -> bool {
    super::kernel(root).is_some_and(|release| release.contains("microsoft-standard"))
}

pub fn gpus(root: &Sysroot) -> Vec<Gpu> {
    let installed = super::rocm::find(root).into_iter().map(|rocm| rocm.prefix.join("bin/rocminfo"));
    let mut programs =
        which::which("rocminfo").into_iter().chain(installed).chain([root.locate("/opt/rocm/bin/rocminfo")]);
    let output = programs.find_map(|program| {
        let mut command = process::without_secrets(program);
        // An override would make it report a false target, and a mask would renumber the GPUs.
        command
            .env("HSA_ENABLE_DXG_DETECTION", "1")
            .env_remove("HSA_OVERRIDE_GFX_VERSION")
            .env_remove("ROCR_VISIBLE_DEVICES");
        process::output_of(&mut command)
    });
    let mut gpus: Vec<Gpu> = Vec::new();
    let mut in_gpu_agent = false;
    for line in text::printable(&output.unwrap_or_default()).lines() {
        match line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("Name", name)) => {
                let gfx = name.parse().ok();
                in_gpu_agent = gfx.is_some();
                let integrated = gfx.and_then(targets::by_gfx).is_some_and(|target| target.is_integrated(None));
                gpus.extend(gfx.map(|_| Gpu { gfx, integrated, rocm_index: Some(gpus.len()), ..Gpu::default() }));
            }
            Some(("Marketing Name", name)) if in_gpu_agent => {
                if let Some(gpu) = gpus.last_mut() {
                    gpu.name = name.into();
                }
            }
            _ => {}
        }
    }
    gpus
}
