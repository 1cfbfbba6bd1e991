//! The store's folder may hold other things, and may be shared. What there is gfxup's, and who may read it?

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use walkdir::{DirEntry, WalkDir};

use super::{CURRENT, NOTES, PROFILES, STATE, Store, format};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process::{self, trust};
use crate::text;

impl Store {
    /// Refuses root a store that another user can write, because gfxup runs the programs that a store holds and names.
    pub fn require_trusted(&self) -> Result<()> {
        if !process::is_root() {
            return Ok(());
        }
        let Some(path) = trust::open_to_others(&self.home).or_else(|| self.own_file_open_to_others()) else {
            return Ok(());
        };
        let problem = Problem::UntrustedStore { store: self.home.clone(), path };
        Err(Error::needs_user(Cause::UNTRUSTED_STORE, problem).hint(Hint::LeaveOutSudo).hint(Hint::MakeSystemStore))
    }

    /// The files inside a build are left out, as gfxup alone writes those and a launcher cannot wait for them all.
    /// Notes are left out because root runs each one as the user who wrote it.
    fn own_file_open_to_others(&self) -> Option<PathBuf> {
        const NAMES: [&str; 9] =
            ["bin", "builds", "config.toml", CURRENT, "downloads", PROFILES, "records", "source", "staging"];
        let is_own = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_gfxups = NAMES.contains(&&*name) || name == STATE || name.starts_with("gfxup-");
            name != NOTES && (entry.depth() > 1 || is_gfxups)
        };
        for entry in WalkDir::new(&self.home).min_depth(1).max_depth(3).into_iter().filter_entry(is_own).flatten() {
            let Ok(file) = entry.metadata() else { continue };
            let is_open = if file.is_symlink() {
                entry.depth() == 1 && trust::open_to_others(entry.path()).is_some()
            } else {
                trust::others_can_write(entry.path(), &file)
            };
            if is_open {
                return Some(entry.into_path());
            }
        }
        None
    }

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
                let bytes = format::bytes_of(&self.home.join(STATE)).unwrap_or_default();
                format::is_foreign(&bytes)
                    || (!self.exists() && matches!(format::read::<format::State>(&self.home.join(STATE)), Ok(None)))
            }
        };
        let taken = [STATE, CURRENT].into_iter().filter(|name| is_there(name)).find(is_foreign);
        taken.map_or(Ok(()), |name| {
            let problem = Problem::InWayOfStore { path: self.home.join(name) };
            Err(Error::needs_user(Cause::FILESYSTEM, problem).hint(Hint::MoveAway))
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
