//! Who holds the GPUs' memory now, and whether that leaves a trial in doubt.

use super::{Gpu, Host, Sysroot, kfd, memory_available, pci};
use crate::error::Cause;
use crate::process::{self, Occupant};

/// A GPU with less than this free cannot be counted on to start a runtime.
const LEAST_FREE: u64 = 1 << 30;
/// Others may hold this much more of the memory than usual before the GPU counts as shared.
const SLACK: f64 = 0.05;
/// A process with less has only opened the GPU.
const LEAST_HELD: u64 = 16 << 20;
const KFD_PROCESSES: &str = "/sys/class/kfd/kfd/proc";

#[derive(Clone, Default)]
pub struct GpuLoad {
    /// One entry for each GPU whose driver tells.
    pub memory: Vec<Memory>,
    /// The programs that compute on a GPU, as far as this user can see.
    pub holders: Vec<Occupant>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Free,
    /// Another server runs, and no figure shows that it is in the way.
    Suspected,
    Shared,
    /// There is no room to load.
    Full,
}

impl Pressure {
    /// Whether other programs may be why a trial went wrong in this way.
    pub fn could_explain(self, cause: &Cause) -> bool {
        let of_memory = [Cause::OUT_OF_VRAM, Cause::NEEDS_MORE_MEMORY, Cause::SILENT_CPU_FALLBACK];
        self >= Self::Shared || (self == Self::Suspected && of_memory.contains(cause))
    }
}

impl GpuLoad {
    /// The share of a GPU's memory that a desktop may take, for a trial that knows no usual figure.
    pub const DESKTOP: f64 = 0.1;

    /// `places` are the GPUs that matter.
    pub fn read(host: &Host, places: &[usize]) -> Self {
        let servers = host.builds_folder.as_deref().map(process::mapping).unwrap_or_default();
        let root = &host.root;
        let gpus: Vec<_> = places.iter().map(|place| &host.topology.gpus[*place]).collect();
        let ids: Vec<_> = gpus.iter().map(|gpu| kfd::gpu_id(root, gpu)).collect();
        let held = |pid: &str| ids.iter().flatten().filter_map(|id| vram(root, pid, id)).reduce(u64::saturating_add);
        let computing = root.list(KFD_PROCESSES);
        let heavy: Vec<_> = computing.iter().filter(|pid| held(pid) >= Some(LEAST_HELD)).cloned().collect();
        let mut holders = [process::computing(&root.locate("/proc"), &heavy), servers].concat();
        holders.retain(|holder| held(&holder.pid.to_string()).is_none_or(|bytes| bytes >= LEAST_HELD));
        holders.sort_by_key(|holder| holder.pid);
        holders.dedup_by_key(|holder| holder.pid);
        let by_processes =
            |id: &String| computing.iter().filter_map(|pid| vram(root, pid, id)).reduce(u64::saturating_add);
        let memory =
            gpus.iter().zip(&ids).filter_map(|(gpu, id)| memory(root, gpu, id.as_ref().and_then(by_processes)));
        Self { memory: memory.collect(), holders }
    }

    /// The share of the memory that is in use.
    pub fn share(&self) -> f64 {
        self.sum(|memory| memory.used) as f64 / self.sum(|memory| memory.total).max(1) as f64
    }

    /// Whether the GPU is in other hands. `usual` is the share that others are known to hold on a good day, and `needed`
    /// the bytes that are to be loaded.
    pub fn pressure(&self, usual: f64, needed: u64) -> Pressure {
        let is_shared = self.share() > usual + SLACK;
        let lacks_room = !self.memory.is_empty() && self.sum(|memory| memory.free) < needed;
        match () {
            () if self.memory.iter().any(|memory| memory.total.saturating_sub(memory.used) < LEAST_FREE) => {
                Pressure::Full
            }
            () if lacks_room && (is_shared || !self.holders.is_empty()) => Pressure::Full,
            () if is_shared => Pressure::Shared,
            () if !self.holders.is_empty() => Pressure::Suspected,
            () => Pressure::Free,
        }
    }

    fn sum(&self, part: fn(&Memory) -> u64) -> u64 {
        self.memory.iter().map(part).fold(0, u64::saturating_add)
    }
}

fn vram(root: &Sysroot, pid: &str, gpu_id: &str) -> Option<u64> {
    root.read(format!("{KFD_PROCESSES}/{pid}/vram_{gpu_id}"))?.parse().ok()
}

/// `by_processes` is what the compute driver has given out, which the card's own figure may lack.
fn memory(root: &Sysroot, gpu: &Gpu, by_processes: Option<u64>) -> Option<Memory> {
    let number =
        |name: &str| root.read(format!("{}/{}/mem_info_{name}", pci::DEVICES, gpu.pci.as_ref()?))?.parse::<u64>().ok();
    let pools = if gpu.integrated { &["vram", "gtt"][..] } else { &["vram"] };
    let sum = |part| pools.iter().filter_map(|pool| number(&format!("{pool}_{part}"))).reduce(u64::saturating_add);
    let total = sum("total")?;
    let used = sum("used").max(by_processes).unwrap_or(0);
    // Beyond its carve-out, an APU has only what the rest of the machine leaves.
    let carve_out = number("vram_total").unwrap_or(0).saturating_sub(number("vram_used").unwrap_or(0));
    let reachable =
        memory_available(root).filter(|_| gpu.integrated).map_or(u64::MAX, |ram| ram.saturating_add(carve_out));
    Some(Memory { total, used, free: total.saturating_sub(used).min(reachable) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_more_than_the_usual_share_is_in_the_way() {
        let pressure = |used: u64, usual, needed: u64| {
            let memory = vec![Memory { total: 100 << 30, used: used << 30, free: (100 - used) << 30 }];
            GpuLoad { memory, holders: Vec::new() }.pressure(usual, needed << 30)
        };
        assert_eq!([pressure(4, 0.0, 200), pressure(10, 0.08, 50)], [Pressure::Free; 2]);
        assert_eq!(
            [pressure(10, 0.0, 90), pressure(10, 0.0, 91), pressure(100, 1.0, 0)],
            [Pressure::Shared, Pressure::Full, Pressure::Full]
        );
    }
}
