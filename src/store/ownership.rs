//! The store's folder may hold other things, and may be shared. What there is gfxup's, and who may read it?

use std::os::unix::fs::MetadataExt;

use super::{CURRENT, STATE, Store, format};
use crate::error::{Cause, Error, Hint, Result};
use crate::text;

impl Store {
    /// Refuses a folder in which someone else's file has a name that the store needs.
    pub(super) fn require_own_names(&self) -> Result<()> {
        let is_there = |name: &str| self.home.join(name).symlink_metadata().is_ok();
        let is_foreign = |name: &&str| match *name {
            // What is left of a link to a build can be mended, but only in a folder that is a store.
            CURRENT => {
                Self::at(self.home.clone()).active_id().is_none()
                    && !(self.exists() && self.home.join(CURRENT).is_symlink() && !self.home.join(CURRENT).exists())
            }
            _ => {
                let bytes = std::fs::read(self.home.join(STATE)).unwrap_or_default();
                format::is_foreign(&bytes)
                    || (!self.exists() && matches!(format::read::<format::State>(&self.home.join(STATE)), Ok(None)))
            }
        };
        let taken = [STATE, CURRENT].into_iter().filter(|name| is_there(name)).find(is_foreign);
        taken.map_or(Ok(()), |name| {
            let message = format!("`{}` is not gfxup's, and the store needs that name", self.home.join(name).display());
            Err(Error::needs_user(Cause::FILESYSTEM, message).hint(Hint::MoveAway))
        })
    }

    /// New files are as open as the store's folder, whatever the umask of this run.
    pub(super) fn umask(&self) -> u32 {
        let Ok(home) = self.home.metadata() else { return 0o022 };
        // Where they would not get the folder's group, the folder alone keeps others out.
        let loses_group = home.gid() != rustix::process::getegid().as_raw() && home.mode() & libc::S_ISGID == 0;
        let loses_owner = home.uid() != rustix::process::geteuid().as_raw();
        let opened = if loses_owner || (loses_group && home.mode() & 0o010 != 0) { 0o055 } else { 0 };
        !(home.mode() | opened) & 0o077 | 0o002
    }

    pub(super) fn mode(&self, widest: u32) -> u32 {
        widest & !self.umask()
    }
}

/// Such as `b10069-mix-fb3d4ca-rocm-1a2b3c4d`, with `-2` after it for a second copy.
pub fn is_id(name: &str) -> bool {
    let parts: Vec<_> = name.split('-').collect();
    let is_ending = |pair: &[&str]| {
        ["rocm", "vulkan", "cpu"].contains(&pair[0]) && pair[1].len() == 8 && hex::decode(pair[1]).is_ok()
    };
    text::is_plain_name(name) && parts[1..].windows(2).rev().take(2).any(is_ending)
}
