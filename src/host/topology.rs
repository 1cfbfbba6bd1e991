//! Which GPUs this process can reach, in the order that ROCm numbers them.

use super::{Access, Barrier, Gpu, Sysroot, Unreachable, kfd, pci, wsl};

const KFD: &str = "/dev/kfd";

#[derive(Clone, Default)]
pub struct Topology {
    pub gpus: Vec<Gpu>,
    pub unreachable: Vec<Unreachable>,
    /// The vendors of usable GPUs that are not AMD's.
    pub other_gpus: Vec<String>,
    pub kfd: Access,
    pub is_wsl: bool,
    /// Whether WSL2's device for GPUs is here.
    pub has_dxg: bool,
}

impl Topology {
    pub fn read(root: &Sysroot) -> Self {
        let nodes = kfd::read(root);
        let in_kfd: Vec<_> = nodes.gpus.iter().filter_map(|gpu| gpu.pci.clone()).collect();
        let cards = pci::read(root, &in_kfd);
        let mut topology = Self { other_gpus: cards.others, kfd: Access::check(root, KFD), ..Self::default() };
        let has_topology = nodes.has_unreadable || !nodes.gpus.is_empty();
        for gpu in nodes.gpus {
            // ROCr skips a node that it cannot reach, and numbers the rest.
            let rocm_index = Some(topology.gpus.len());
            topology.admit(root, Gpu { rocm_index, ..gpu });
        }
        for (gpu, driver) in cards.amd {
            let (obstacle, reason) = match driver.as_deref() {
                Some("amdgpu") if !has_topology => {
                    topology.admit(root, gpu);
                    continue;
                }
                Some("amdgpu") if nodes.has_unreadable => (Barrier::Withheld, "this container is denied it".into()),
                Some("amdgpu") => (Barrier::NoKfdNode, "the kernel's compute driver did not take it".into()),
                Some(driver) => (Barrier::OtherDriver, format!("it is bound to {driver}, not amdgpu")),
                None => (Barrier::OtherDriver, "no driver is bound to it".into()),
            };
            topology.exclude(gpu, obstacle, reason);
        }
        if topology.gpus.is_empty() {
            topology.has_dxg = root.exists(wsl::DEVICE);
            topology.is_wsl = topology.has_dxg || wsl::is_its_kernel(root);
            if topology.has_dxg {
                topology.gpus = wsl::gpus(root);
            }
        }
        topology
    }

    /// Opening is the final word on permissions, as security modules can refuse what the mode allows.
    pub(super) fn open_devices(&mut self, root: &Sysroot) {
        if self.kfd == Access::Ok {
            self.kfd = Access::open(root, KFD);
        }
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.access == Access::Ok) {
            gpu.access = gpu.render_node.as_ref().map_or(Access::Ok, |node| Access::open(root, node));
        }
    }

    /// The device files that ROCm opens and this user may not.
    pub fn denied_devices(&self) -> Vec<&str> {
        let nodes =
            self.gpus.iter().filter(|gpu| gpu.access == Access::Denied).filter_map(|gpu| gpu.render_node.as_deref());
        (self.kfd == Access::Denied).then_some(KFD).into_iter().chain(nodes).collect()
    }

    /// The device files that the driver fails to open, each with its error number.
    pub fn failing_devices(&self) -> Vec<(&str, i32)> {
        let mut failing = Vec::new();
        if let Access::Failing(code) = self.kfd {
            failing.push((KFD, code));
        }
        for gpu in &self.gpus {
            if let Access::Failing(code) = gpu.access
                && let Some(node) = &gpu.render_node
            {
                failing.push((node.as_str(), code));
            }
        }
        failing
    }

    /// The device files that a container needs in order to use every AMD GPU of the machine.
    pub fn device_files(&self) -> Vec<&str> {
        let mut files = vec![KFD];
        for gpu in self.gpus.iter().chain(self.unreachable.iter().map(|card| &card.gpu)) {
            files.extend(gpu.render_node.as_deref());
        }
        files
    }

    /// Whether ROCm can start at all. It fails on any render node that it may not open, even a hidden GPU's.
    pub fn is_rocm_usable(&self) -> bool {
        let has_nodes = self.gpus.iter().any(|gpu| gpu.rocm_index.is_some());
        has_nodes
            && (self.is_wsl || self.kfd == Access::Ok)
            && self.denied_devices().is_empty()
            && self.failing_devices().is_empty()
    }

    fn admit(&mut self, root: &Sysroot, mut gpu: Gpu) {
        let no_node = if gpu.rocm_index.is_some() { Access::Ok } else { Access::Missing };
        gpu.access = gpu.render_node.as_ref().map_or(no_node, |node| Access::check(root, node));
        if matches!(gpu.access, Access::Ok | Access::Denied | Access::Failing(_)) {
            self.gpus.push(gpu);
        } else {
            let reason = format!("{} is not available here", gpu.render_node.as_deref().unwrap_or("its render node"));
            self.exclude(gpu, Barrier::Withheld, reason);
        }
    }

    fn exclude(&mut self, gpu: Gpu, obstacle: Barrier, reason: String) {
        let access = if gpu.access == Access::Ok { Access::Missing } else { gpu.access };
        self.unreachable.push(Unreachable { gpu: Gpu { rocm_index: None, access, ..gpu }, obstacle, reason });
    }
}
