//! GPUs as PCI and DRM sysfs show them.

use std::path::Path;

use super::{Gpu, Sysroot};
use crate::gfx::Gfx;
use crate::manifests::targets;

pub const DEVICES: &str = "/sys/bus/pci/devices";
const AMD: u32 = 0x1002;
/// Management displays and virtual adapters are left out: they cannot compute.
const OTHER_VENDORS: [(u32, &str); 2] = [(0x10DE, "NVIDIA"), (0x8086, "Intel")];

pub struct Cards {
    /// Each with the driver bound to it, in PCI order.
    pub amd: Vec<(Gpu, Option<String>)>,
    /// The vendors of the usable GPUs that are not AMD's.
    pub others: Vec<String>,
}

/// Leaves out the cards at `known` addresses.
pub fn read(root: &Sysroot, known: &[String]) -> Cards {
    let render_nodes: Vec<_> = (root.glob("/sys/class/drm/renderD*").iter())
        .filter_map(|node| {
            Some((link_name(root, node, "device")?, format!("/dev/dri/{}", node.file_name()?.display())))
        })
        .collect();
    let mut addresses = root.list(DEVICES);
    addresses.retain(|address| !known.contains(address));
    addresses.sort();
    let mut cards = Cards { amd: Vec::new(), others: Vec::new() };
    for address in addresses {
        let Some(vendor) = hex(root, &address, "vendor") else { continue };
        let render_node = render_nodes.iter().find(|(card, _)| *card == address).map(|(_, node)| node.clone());
        if vendor == AMD && is_amd_gpu(root, &address) {
            let driver = link_name(root, &Path::new(DEVICES).join(&address), "driver");
            let id = hex(root, &address, "device").and_then(|id| id.try_into().ok());
            cards.amd.push((Gpu { render_node, ..identify(root, Some(address), id, None) }, driver));
        } else if let Some((_, name)) = OTHER_VENDORS.iter().find(|(id, _)| *id == vendor)
            && render_node.is_some_and(|node| root.exists(node))
        {
            cards.others.push((*name).into());
        }
    }
    // NVIDIA's own driver needs no render node, and sandboxes pass it in without any PCI files.
    if root.exists("/dev/nvidiactl") && !cards.others.iter().any(|vendor| vendor == "NVIDIA") {
        cards.others.push("NVIDIA".into());
    }
    cards
}

pub fn is_amd_gpu(root: &Sysroot, address: &str) -> bool {
    hex(root, address, "vendor") == Some(AMD)
        && hex(root, address, "class").is_some_and(|class| matches!(class >> 16, 0x03 | 0x12))
}

/// Works out the target, where KFD did not name it, and the kind.
pub fn identify(root: &Sysroot, address: Option<String>, pci_id: Option<u16>, gfx: Option<Gfx>) -> Gpu {
    let path = |name: &str| address.as_ref().map(|address| format!("{DEVICES}/{address}/{name}"));
    let read = |name: &str| root.read(path(name)?);
    let gfx = gfx.or_else(|| {
        let parts = ["major", "minor", "revision"].map(|part| read(&format!("ip_discovery/die/0/GC/0/{part}")));
        let by_gc = targets::by_gc(&crate::text::join(parts.iter().flatten(), "."));
        Some(by_gc.or_else(|| targets::by_pci_id(pci_id?))?.gfx)
    });
    let integrated = match gfx.and_then(targets::by_gfx) {
        Some(target) => target.is_integrated(pci_id),
        // An APU never has `board_info`, and a chip too new for our table comes with a kernel that writes it.
        None => {
            let exists = |name| path(name).is_some_and(|path| root.exists(path));
            gfx.is_some() && exists("vendor") && !exists("board_info")
        }
    };
    let bytes = |name| read(name).and_then(|text| text.parse::<u64>().ok());
    let memory_bytes = bytes("mem_info_vram_total").max(integrated.then(|| bytes("mem_info_gtt_total")).flatten());
    Gpu { gfx, integrated, memory_bytes, pci_id, pci: address, ..Gpu::default() }
}

pub fn hex(root: &Sysroot, address: &str, file: &str) -> Option<u32> {
    let text = root.read(format!("{DEVICES}/{address}/{file}"))?.to_ascii_lowercase();
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn link_name(root: &Sysroot, folder: &Path, link: &str) -> Option<String> {
    Some(root.locate(folder).join(link).read_link().ok()?.file_name()?.to_str()?.to_owned())
}
