//! Who holds the GPUs' memory now, and whether that leaves a trial in doubt.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Gpu, Host, Sysroot, kfd, os, pci};
use crate::error::Cause;
use crate::process::{self, Occupant};

/// A GPU with less than this free cannot be counted on to start a runtime.
const LEAST_FREE: u64 = 1 << 30;
/// A desktop with a browser may hold this share of a GPU's memory.
const DESKTOP: f64 = 0.15;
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
#[derive(Clone, Default)]
pub struct Memory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
    /// What the compute driver has given to each process. Vulkan's and a desktop's are not among them.
    pub by_process: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Free,
    /// Another server runs, or other programs hold more than a desktop would.
    Crowded,
    /// There is no room to load.
    Full,
}

impl Pressure {
    /// Whether other programs may be why a run went wrong in this way.
    pub fn could_explain(self, cause: &Cause) -> bool {
        let of_memory = [Cause::OUT_OF_VRAM, Cause::NEEDS_MORE_MEMORY, Cause::SILENT_CPU_FALLBACK];
        self == Self::Full || (self == Self::Crowded && of_memory.contains(cause))
    }
}

impl GpuLoad {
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
        let by_process =
            |id: &String| computing.iter().filter_map(|pid| Some((pid.parse().ok()?, vram(root, pid, id)?))).collect();
        let memory = gpus
            .iter()
            .zip(&ids)
            .filter_map(|(gpu, id)| memory(host, gpu, id.as_ref().map(by_process).unwrap_or_default()));
        Self { memory: memory.collect(), holders }
    }

    /// The driver frees the memory of a server some time after it has ended. So this reads until the figure has stopped
    /// falling, and gives a full GPU a few seconds to start doing so.
    pub fn once_settled(read: impl Fn() -> Self) -> Self {
        const PATIENCE: Duration = Duration::from_secs(3);
        let began = Instant::now();
        let mut load = read();
        while load.sum(|memory| memory.used) >= LEAST_FREE && began.elapsed() < PATIENCE * 10 {
            std::thread::sleep(Duration::from_millis(200));
            let before = std::mem::replace(&mut load, read());
            let is_falling =
                load.sum(|memory| memory.used).saturating_add(LEAST_HELD) < before.sum(|memory| memory.used);
            if !is_falling && (load.pressure(0) != Pressure::Full || began.elapsed() > PATIENCE) {
                break;
            }
        }
        load
    }

    /// What would be left if these processes ended. Where the driver does not tell their share, only memory that is
    /// known to be another's is left.
    #[must_use]
    pub fn without(mut self, processes: &[u32]) -> Self {
        if processes.is_empty() {
            return self;
        }
        self.holders.retain(|holder| !processes.contains(&holder.pid));
        for memory in &mut self.memory {
            let theirs: Vec<_> = processes.iter().filter_map(|pid| memory.by_process.remove(pid)).collect();
            let left = if theirs.is_empty() {
                memory.by_process.values().sum()
            } else {
                memory.used.saturating_sub(theirs.iter().sum())
            };
            memory.free = memory.free.saturating_add(memory.used.saturating_sub(left));
            memory.used = left;
        }
        self
    }

    /// The share of the memory that is in use.
    pub fn share(&self) -> f64 {
        self.sum(|memory| memory.used) as f64 / self.sum(|memory| memory.total).max(1) as f64
    }

    /// `needed` is how many bytes are to be loaded. A model that is too large for an empty GPU does not make it full.
    pub fn pressure(&self, needed: u64) -> Pressure {
        let is_crowded = self.share() > DESKTOP || !self.holders.is_empty();
        let lacks_room = !self.memory.is_empty() && self.sum(|memory| memory.free) < needed;
        let has_nothing_free = self.memory.iter().any(|memory| memory.total.saturating_sub(memory.used) < LEAST_FREE);
        if has_nothing_free || (is_crowded && lacks_room) {
            Pressure::Full
        } else if is_crowded {
            Pressure::Crowded
        } else {
            Pressure::Free
        }
    }

    fn sum(&self, part: fn(&Memory) -> u64) -> u64 {
        self.memory.iter().map(part).fold(0, u64::saturating_add)
    }
}

/// On an APU the driver's count can fall below zero, which it prints as a negative or a huge number.
fn vram(root: &Sysroot, pid: &str, gpu_id: &str) -> Option<u64> {
    let bytes: i64 = root.read(format!("{KFD_PROCESSES}/{pid}/vram_{gpu_id}"))?.parse().ok()?;
    u64::try_from(bytes).ok().filter(|bytes| *bytes < 1 << 50)
}

/// The memory that a program could have. An APU's driver keeps freed pages in a pool, which `MemAvailable` leaves out
/// although the kernel takes them back when it needs them.
pub fn reclaimable_memory(host: &Host) -> Option<u64> {
    let apus: Vec<_> = host.topology.gpus.iter().filter(|gpu| gpu.integrated).collect();
    if apus.is_empty() {
        return os::memory_available(&host.root);
    }
    let in_use = host.topology.gpus.iter().filter_map(|gpu| figure(&host.root, gpu, "gtt_used"));
    os::memory_with_gpu_pool(&host.root, in_use.fold(0, u64::saturating_add))
}

fn figure(root: &Sysroot, gpu: &Gpu, name: &str) -> Option<u64> {
    root.read(format!("{}/{}/mem_info_{name}", pci::DEVICES, gpu.pci.as_ref()?))?.parse().ok()
}

fn memory(host: &Host, gpu: &Gpu, by_process: BTreeMap<u32, u64>) -> Option<Memory> {
    let number = |name: &str| figure(&host.root, gpu, name);
    let pools = if gpu.integrated { &["vram", "gtt"][..] } else { &["vram"] };
    let sum = |part| pools.iter().filter_map(|pool| number(&format!("{pool}_{part}"))).reduce(u64::saturating_add);
    let total = sum("total")?;
    // The card's own figure may lack what the compute driver has given out.
    let used = sum("used").unwrap_or(0).max(by_process.values().sum());
    let mut free = total.saturating_sub(used);
    // Beyond its carve-out, an APU has only what the rest of the machine leaves.
    if gpu.integrated
        && let Some(available) = reclaimable_memory(host)
    {
        let carve_out = number("vram_total").unwrap_or(0).saturating_sub(number("vram_used").unwrap_or(0));
        free = free.min(available.saturating_add(carve_out));
    }
    Some(Memory { total, used, free, by_process })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A GPU of 100 GiB, with figures in GiB.
    fn load(used: u64, by_process: &[(u32, u64)]) -> GpuLoad {
        let by_process = by_process.iter().map(|(pid, held)| (*pid, held << 30)).collect();
        let memory = Memory { total: 100 << 30, used: used << 30, free: (100 - used) << 30, by_process };
        GpuLoad { memory: vec![memory], holders: Vec::new() }
    }

    #[test]
    fn only_more_than_a_desktop_is_in_the_way() {
        let pressures =
            [(10, 200), (20, 80), (20, 81), (100, 0)].map(|(used, needed)| load(used, &[]).pressure(needed << 30));
        assert_eq!(pressures, [Pressure::Free, Pressure::Crowded, Pressure::Full, Pressure::Full]);
    }

    #[test]
    fn only_memory_that_is_known_to_be_anothers_is_left_when_a_service_stops() {
        let shares = [&[(1, 30)][..], &[(2, 30)], &[]].map(|by_process| load(100, by_process).without(&[1]).share());
        assert_eq!(shares, [0.7, 0.3, 0.0]);
    }

    #[test]
    fn memory_that_is_still_being_freed_is_waited_for() {
        let readings = Cell::new(&[100, 100, 50, 2, 2][..]);
        let settled = GpuLoad::once_settled(|| load(readings.replace(&readings.get()[1..])[0], &[]));
        assert_eq!(settled.share(), 0.02);
    }
}
