//! Product names, from libdrm's table, then the PCI id database, then the target.

use super::{Gpu, Sysroot, Topology, pci};
use crate::text;

pub const AMDGPU_IDS: [&str; 2] = ["/usr/share/libdrm/amdgpu.ids", "/opt/amdgpu/share/libdrm/amdgpu.ids"];
const PCI_IDS: [&str; 3] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids"];

pub fn fill_in(root: &Sysroot, topology: &mut Topology) {
    let read = |paths: &[&str]| text::join(paths.iter().filter_map(|path| root.read(path)), "\n");
    let products = std::cell::LazyCell::new(|| read(&AMDGPU_IDS));
    let families = std::cell::LazyCell::new(|| PCI_IDS.iter().find_map(|path| root.read(path)).unwrap_or_default());
    let gpus = topology.gpus.iter_mut().chain(topology.unreachable.iter_mut().map(|card| &mut card.gpu));
    for gpu in gpus.filter(|gpu| gpu.name.is_empty()) {
        let name = product(root, gpu, &products).or_else(|| family(gpu.pci_id?, &families));
        gpu.name = name.map_or_else(|| format!("AMD {} GPU", gpu.target_name()), text::excerpt);
    }
}

fn product<'a>(root: &Sysroot, gpu: &Gpu, table: &'a str) -> Option<&'a str> {
    let wanted = [u32::from(gpu.pci_id?), pci::hex(root, gpu.pci.as_ref()?, "revision")?];
    table.lines().find_map(|line| {
        let mut fields = line.splitn(3, ',').map(str::trim);
        let mut number = || u32::from_str_radix(fields.next()?, 16).ok();
        ([number()?, number()?] == wanted).then(|| fields.next())?
    })
}

fn family(id: u16, database: &str) -> Option<&str> {
    let vendor = database.lines().skip_while(|line| !line.starts_with("1002 ")).skip(1);
    let start = format!("\t{id:04x} ");
    vendor
        .take_while(|line| line.is_empty() || line.starts_with(['\t', '#']))
        .find_map(|line| line.strip_prefix(&start))
}
