//! One GPU, and whether this process may use it.

use std::io;

use serde::Serialize;

use super::Sysroot;
use crate::gfx::Gfx;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Gpu {
    /// The silicon's own target, never an override. `None` for a chip that neither the kernel nor gfxup can name.
    pub gfx: Option<Gfx>,
    pub name: String,
    pub integrated: bool,
    /// Such as `0000:03:00.0`.
    pub pci: Option<String>,
    /// What a model can use: VRAM, or on an APU the larger of VRAM and GTT.
    pub memory_bytes: Option<u64>,
    pub render_node: Option<String>,
    pub access: Access,
    /// Its place in ROCr's list before any mask; `None` if ROCm cannot see it.
    pub rocm_index: Option<usize>,
    #[serde(skip)]
    pub unique_id: u64,
    #[serde(skip)]
    pub pci_id: Option<u16>,
    #[serde(skip)]
    pub sram_ecc: Option<bool>,
    /// Whether the kernel states the save-area sizes that gfx1151 needs.
    #[serde(skip)]
    pub has_cwsr_sizes: bool,
}

impl Gpu {
    pub fn target_name(&self) -> String {
        self.gfx.map_or("unknown target".into(), |gfx| gfx.to_string())
    }

    pub fn uuid(&self) -> Option<String> {
        (self.unique_id != 0).then(|| format!("GPU-{:016x}", self.unique_id))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    #[default]
    Ok,
    Missing,
    /// The file's mode keeps this user out.
    Denied,
    /// A container's device cgroup does.
    Withheld,
    /// The driver answers with this error number, as it does after a card was unplugged or a VM gave it back.
    Failing(#[serde(skip)] i32),
}

impl Access {
    /// Asks the kernel without opening the device, which would wake a sleeping card.
    pub(super) fn check(root: &Sysroot, device: &str) -> Self {
        use rustix::fs::Access as Mode;
        Self::from(rustix::fs::access(root.locate(device), Mode::READ_OK | Mode::WRITE_OK).map_err(io::Error::from))
    }

    pub(super) fn open(root: &Sysroot, device: &str) -> Self {
        Self::from(std::fs::File::options().read(true).write(true).open(root.locate(device)).map(drop))
    }

    fn from(result: io::Result<()>) -> Self {
        match result.err().and_then(|error| error.raw_os_error()) {
            Some(libc::EACCES) => Self::Denied,
            Some(libc::EPERM) => Self::Withheld,
            Some(libc::ENOENT | libc::ENOTDIR | libc::ENODEV | libc::ENXIO) => Self::Missing,
            // These say nothing of the device: a replayed tree is on a read-only disk, or there are too many open files.
            Some(libc::EROFS | libc::EMFILE | libc::ENFILE) | None => Self::Ok,
            Some(code) => Self::Failing(code),
        }
    }
}

/// A card that is in the machine but of no use to this process.
#[derive(Clone, Debug, Serialize)]
pub struct Unreachable {
    #[serde(flatten)]
    pub gpu: Gpu,
    pub obstacle: Barrier,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Barrier {
    /// Its device node was not passed in.
    Withheld,
    /// amdgpu does not drive it.
    OtherDriver,
    /// KFD refused it while taking another card.
    NoKfdNode,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_nothing_else_explains_is_the_drivers() {
        for (code, expected) in [
            (libc::EINVAL, Access::Failing(libc::EINVAL)),
            (libc::EIO, Access::Failing(libc::EIO)),
            (libc::ENOMEM, Access::Failing(libc::ENOMEM)),
            (libc::EACCES, Access::Denied),
            (libc::EROFS, Access::Ok),
            (libc::EMFILE, Access::Ok),
        ] {
            assert_eq!(Access::from(Err(io::Error::from_raw_os_error(code))), expected);
        }
    }
}
