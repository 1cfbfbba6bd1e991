//! The one detector: what this machine has, read from files under `GFXUP_SYSROOT`.

mod fingerprint;
mod gpu;
pub mod gpu_load;
mod kfd;
mod lineup;
mod names;
mod os;
pub mod packages;
mod pci;
mod place;
mod rocm;
mod selection;
mod snapshot;
mod sysroot;
mod topology;
mod versions;
mod wsl;

pub use fingerprint::{spelled, stamp};
pub use gpu::{Access, Barrier, Gpu, Unreachable};
pub use gpu_load::{GpuLoad, Pressure, reclaimable_memory};
pub use lineup::{Lineup, Presence};
pub use os::{Os, cpu_features, kernel, memory_available, memory_total};
pub use place::{Place, Whereabouts};
pub use rocm::Rocm;
pub use selection::GpuChoice;
pub use snapshot::snapshot;
pub use sysroot::Sysroot;
pub use topology::Topology;
pub use versions::Versions;

#[derive(Clone, Default)]
pub struct Host {
    pub root: Sysroot,
    pub topology: Topology,
    pub rocm: Vec<Rocm>,
    /// The runtimes in the store, and the folder that holds them.
    pub managed: Vec<Rocm>,
    pub managed_folder: Option<std::path::PathBuf>,
    /// The folder of the store's builds, by which their running servers are known.
    pub builds_folder: Option<std::path::PathBuf>,
    pub os: Os,
}

impl Host {
    pub fn detect() -> crate::error::Result<Self> {
        let root = Sysroot::from_env()?;
        Ok(Self::around(Topology::read(&root), root))
    }

    /// Adds to a topology what the launchers' fast path does without.
    pub fn around(mut topology: Topology, root: Sysroot) -> Self {
        topology.open_devices(&root);
        names::fill_in(&root, &mut topology);
        Self {
            rocm: rocm::find(&root),
            os: Os::read(&root),
            managed: Vec::new(),
            managed_folder: None,
            builds_folder: None,
            topology,
            root,
        }
    }

    #[must_use]
    pub fn with_store(self, runtimes: std::path::PathBuf, builds: std::path::PathBuf) -> Self {
        Self { managed: rocm::managed(&runtimes), managed_folder: Some(runtimes), builds_folder: Some(builds), ..self }
    }

    pub fn every_rocm(&self) -> impl Iterator<Item = &Rocm> {
        self.rocm.iter().chain(&self.managed)
    }

    /// The manifests of the Vulkan drivers that are installed.
    pub fn vulkan_drivers(&self) -> Vec<std::path::PathBuf> {
        fingerprint::vulkan_drivers(&self.root)
    }
}
