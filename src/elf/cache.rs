//! `/etc/ld.so.cache`, in the new and the old-plus-new formats.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{c_string, integer};

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// The flags of a 64-bit glibc library for this architecture.
const HOST_FLAGS: u64 = if cfg!(target_arch = "aarch64") { 0xA03 } else { 0x303 };
/// Marks an entry from a `glibc-hwcaps` subfolder.
const HWCAPS_EXTENSION: u64 = 1 << 62;

/// The bytes of a cache. A missing or damaged one is empty, as it is to the loader.
#[derive(Default)]
pub struct Cache(Vec<u8>);

impl Cache {
    pub fn parse(mut bytes: Vec<u8>) -> Self {
        if bytes.starts_with(OLD_MAGIC) {
            let old_length = integer(&bytes, 12, 4).map_or(0, |count| (16 + count as usize * 12).next_multiple_of(8));
            bytes.drain(..old_length.min(bytes.len()));
        }
        if bytes.starts_with(NEW_MAGIC) { Self(bytes) } else { Self::default() }
    }

    /// The file that the loader takes for `soname`. `hwcaps` are the subfolders that the CPU allows, best first.
    pub fn find(&self, soname: &str, hwcaps: &[&str]) -> Option<PathBuf> {
        let count = integer(&self.0, 20, 4)? as usize;
        let entries = self.0.get(48..)?.chunks_exact(24).take(count);
        let ranked = entries.filter_map(|entry| {
            let text = |offset| c_string(&self.0, integer(entry, offset, 4)? as usize);
            if integer(entry, 0, 4)? != HOST_FLAGS || text(4)? != soname.as_bytes() {
                return None;
            }
            let path = PathBuf::from(OsStr::from_bytes(text(8)?));
            let rank = match integer(entry, 16, 8)? & HWCAPS_EXTENSION {
                0 => hwcaps.len(),
                _ => hwcaps.iter().position(|level| path.parent().is_some_and(|folder| folder.ends_with(level)))?,
            };
            Some((rank, path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
    }
}
