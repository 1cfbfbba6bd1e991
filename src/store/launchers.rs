//! The launchers: hard links to a copy of gfxup, which knows the tool and the store from its own path. So they need no
//! environment and no shell, and can be linked to from anywhere.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::location::{default_home, own_path, resolve};
use super::{Store, StoreLock, atomic};
use crate::checks::is_llama_tool;
use crate::digest::Sha256;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::names;

pub const OWN_NAME: &str = "gfxup";
const RUNNING: &str = "/proc/self/exe";

impl Store {
    /// The tools whose launcher is missing or damaged.
    pub fn broken_launchers(&self, tools: &[String]) -> Result<Vec<String>> {
        let expected = self.state()?.launcher_sha256;
        let mut is_sound = soundness(|path| {
            expected.is_none() || is_copy(path, RUNNING.as_ref()) || Sha256::of_file(path).ok() == expected
        });
        let mut is_whole =
            |tool: &String| [self.bin(), self.launchers()].iter().all(|folder| is_sound(&folder.join(tool)));
        Ok(tools.iter().filter(|tool| !is_whole(tool)).cloned().collect())
    }

    /// Whether each of the profile's own launchers is the very file that the store's is.
    pub fn shares_launchers(&self, tools: &[String]) -> bool {
        let inode = |folder: PathBuf, tool| folder.join(tool).symlink_metadata().ok().map(|file| file.ino());
        tools.iter().all(|tool| inode(self.launchers(), tool).is_some_and(|own| Some(own) == inode(self.bin(), tool)))
    }

    /// From the running gfxup.
    pub fn copy_own_launchers(&self, lock: &StoreLock, tools: &[String]) -> Result<()> {
        self.install_launchers(lock, RUNNING.as_ref(), tools)?;
        Ok(self.note_package(&own_path()?)?)
    }

    /// Makes `bin/gfxup` and the launchers of `tools` copies of `program`.
    pub fn install_launchers(&self, lock: &StoreLock, program: &Path, tools: &[String]) -> Result<()> {
        let known = self.state()?.launchers;
        let own = self.bin().join(OWN_NAME);
        // `GFXUP_HOME` may be a folder with a `bin` of its own, such as `~/.local`.
        let is_list_lost = known.is_empty() && self.active_id().is_some();
        let is_foreign = |tool: &&String| {
            let path = self.bin().join(tool);
            !known.contains(tool) && path.exists() && !is_copy(&path, &own)
        };
        if let Some(tool) = tools.iter().find(is_foreign).filter(|_| !is_list_lost) {
            return Err(Error::needs_user(Cause::FILESYSTEM, Problem::InWayOfLauncher { path: self.bin().join(tool) })
                .hint(Hint::MoveAway));
        }
        let mut is_sound = soundness(|path| is_copy(path, program));
        // They share one read-only file, and gfxup has its own: writing to a launcher must not take the repair with it.
        let (mut sound, mut broken): (Vec<_>, Vec<_>) = known
            .iter()
            .filter(|tool| !tools.contains(tool))
            .chain(tools)
            .map(|tool| self.bin().join(tool))
            .partition(|launcher| is_sound(launcher));
        for profile in self.profiles().skip(1) {
            let folder = profile.launchers();
            let own = if profile.profile == self.profile { tools } else { &[] };
            let present = names(&folder).into_iter().filter(|name| known.contains(name) && !own.contains(name));
            broken.extend(
                present.chain(own.iter().cloned()).map(|tool| folder.join(tool)).filter(|launcher| !is_sound(launcher)),
            );
        }
        self.change_state(lock, |state| {
            state.launchers.extend(tools.iter().filter(|tool| !known.contains(tool)).cloned());
            // So that a hash that is there is the launchers' own, even after a crash.
            state.launcher_sha256.take_if(|_| !broken.is_empty());
        })?;
        if !is_sound(&own) {
            atomic::copy(program, &own, self.mode(0o755))?;
        }
        for launcher in broken {
            let linked = sound
                .first()
                .and_then(|first| atomic::link(&launcher, |temporary| std::fs::hard_link(first, temporary)).ok());
            linked.map_or_else(|| atomic::copy(program, &launcher, self.mode(0o555)), Ok)?;
            sound.push(launcher);
        }
        if self.state()?.launcher_sha256.is_none() {
            let sha256 = Sha256::of_file(program)?;
            self.change_state(lock, |state| state.launcher_sha256 = Some(sha256))?;
        }
        if let Some(folder) = self.link_folder() {
            let _ = std::fs::create_dir_all(&folder);
            for name in tools.iter().map(String::as_str).filter(|tool| is_llama_tool(tool)).chain([OWN_NAME]) {
                // Fails, as it should, where someone else's file has the name.
                let _ = std::os::unix::fs::symlink(self.bin().join(name), folder.join(name));
            }
        }
        Ok(())
    }

    /// Removes the launchers of tools that no active build has, and the links to them.
    pub(super) fn remove_launchers(&self, lock: &StoreLock) -> Result<()> {
        if let Some(active) = self.active_if_any()?.filter(|_| !self.is_default()) {
            crate::folder::delete_where(&self.launchers(), |name| {
                is_llama_tool(name) && !active.facts.tools.iter().any(|tool| tool == name)
            });
        }
        let mut unwanted = self.state()?.launchers;
        for profile in std::iter::once(self.clone()).chain(self.profiles()) {
            if unwanted.is_empty() {
                break;
            }
            if let Some(active) = profile.active_if_any()? {
                unwanted.retain(|tool| !active.facts.tools.contains(tool));
            }
        }
        for tool in &unwanted {
            let _ = std::fs::remove_file(self.bin().join(tool));
        }
        self.remove_dead_links();
        self.change_state(lock, |state| state.launchers.retain(|tool| !unwanted.contains(tool)))
    }

    pub(super) fn remove_dead_links(&self) {
        for folder in self.link_folder().iter() {
            for link in names(folder).iter().map(|name| folder.join(name)) {
                if link.read_link().is_ok_and(|target| target.starts_with(self.bin())) && !link.exists() {
                    let _ = std::fs::remove_file(link);
                }
            }
        }
    }

    /// `~/.local/bin`, for the default store only.
    pub fn link_folder(&self) -> Option<PathBuf> {
        (resolve(&default_home()?).ok()? == self.home).then(|| Some(std::env::home_dir()?.join(".local/bin")))?
    }
}

/// Tells whether a file is an executable that `is_right`, reading each inode once.
fn soundness(is_right: impl Fn(&Path) -> bool) -> impl FnMut(&Path) -> bool {
    let mut verdicts = std::collections::HashMap::new();
    move |path| {
        let Some(file) = path.metadata().ok().filter(|file| file.is_file() && file.permissions().mode() & 0o100 != 0)
        else {
            return false;
        };
        *verdicts.entry((file.ino(), file.mtime(), file.mtime_nsec())).or_insert_with(|| is_right(path))
    }
}

/// Many times quicker than hashing, on a CPU without SHA instructions.
fn is_copy(path: &Path, original: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let mut files = [File::open(path)?, File::open(original)?];
        let mut chunks = [Vec::new(), Vec::new()];
        loop {
            for (file, chunk) in files.iter_mut().zip(&mut chunks) {
                chunk.clear();
                file.take(128 << 10).read_to_end(chunk)?;
            }
            if chunks[0] != chunks[1] || chunks[0].is_empty() {
                return Ok(chunks[0] == chunks[1]);
            }
        }
    };
    compare().unwrap_or(false)
}
