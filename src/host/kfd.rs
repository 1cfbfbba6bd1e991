//! The KFD topology in sysfs.

use std::collections::HashMap;

use super::{Gpu, Sysroot, pci};
use crate::gfx::Gfx;

pub const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const SRAM_ECC: u64 = 0x0400_0000;

pub struct Nodes {
    /// The readable GPU nodes, in numeric order.
    pub gpus: Vec<Gpu>,
    /// Whether a device cgroup hides any.
    pub has_unreadable: bool,
}

pub fn read(root: &Sysroot) -> Nodes {
    let texts: Vec<_> = root.list(NODES).iter().map(|node| root.read(format!("{NODES}/{node}/properties"))).collect();
    Nodes {
        has_unreadable: texts.iter().any(Option::is_none),
        gpus: texts.iter().flatten().filter_map(|text| gpu(root, text)).collect(),
    }
}

/// The number by which the compute driver names a GPU in its files on each process.
pub fn gpu_id(root: &Sysroot, wanted: &Gpu) -> Option<String> {
    let is_it = |node: &String| {
        let found = root.read(format!("{NODES}/{node}/properties")).and_then(|properties| gpu(root, &properties));
        found.is_some_and(|found| (&found.pci, &found.render_node) == (&wanted.pci, &wanted.render_node))
    };
    root.read(format!("{NODES}/{}/gpu_id", root.list(NODES).into_iter().find(is_it)?))
}

fn gpu(root: &Sysroot, properties: &str) -> Option<Gpu> {
    let pairs = properties.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    let properties: HashMap<&str, u64> =
        pairs.filter_map(|(key, value)| Some((key, value.trim().parse().ok()?))).collect();
    let get = |key: &str| properties.get(key).copied();
    let nonzero = |key: &str| get(key).filter(|value| *value != 0);
    nonzero("simd_count")?;

    let address = get("location_id").map(|location| {
        let at = |function| {
            format!("{:04x}:{:02x}:{:02x}.{function}", get("domain").unwrap_or(0), location >> 8, location >> 3 & 31)
        };
        // The partitions of an MI300 put their number where the function belongs.
        Some(at(location & 7)).filter(|exact| pci::is_amd_gpu(root, exact)).unwrap_or_else(|| at(0))
    });
    let pci_id = nonzero("device_id").and_then(|id| id.try_into().ok());
    Some(Gpu {
        render_node: nonzero("drm_render_minor").map(|minor| format!("/dev/dri/renderD{minor}")),
        unique_id: get("unique_id").unwrap_or(0),
        sram_ecc: get("capability").map(|capability| capability & SRAM_ECC != 0),
        has_cwsr_sizes: get("cwsr_size").is_some(),
        ..pci::identify(root, address, pci_id, get("gfx_target_version").and_then(Gfx::from_kfd))
    })
}
