//! The versions of the host's parts that a failure most often follows. This type is stored as it is.

use serde::{Deserialize, Serialize};

use super::{Sysroot, kernel};
use crate::digest::Key;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    pub kernel: Option<String>,
    /// A short hash of all the versions that amdgpu has loaded.
    pub firmware: Option<String>,
}

impl Versions {
    pub fn read(root: &Sysroot) -> Self {
        let devices = root.glob("/sys/bus/pci/devices/*").into_iter();
        let files = devices.flat_map(|device| root.glob(device.join("fw_version/*")));
        let loaded: Vec<_> = files.filter_map(|file| root.read(file)).collect();
        let firmware = (!loaded.is_empty()).then(|| Key::default().with_all(loaded).finish().short());
        Self { kernel: kernel(root), firmware }
    }
}
