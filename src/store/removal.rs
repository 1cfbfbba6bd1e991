//! All that deletes from the store. It goes by gfxup's own names, as the store's folder may hold other things too.

use std::fs::{File, TryLockError};

use super::{CURRENT, LOCK, OWN_NAME, STATE, Store, StoreLock, atomic};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::{delete, delete_where};
use crate::process::{self, SCRATCH_PREFIX, Scratch};
use crate::text;

#[derive(Default)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub in_use: Vec<String>,
}

enum Removal {
    Done,
    InUse,
    /// This profile has let go of it, and another keeps it.
    Shared,
}

impl Store {
    /// Removes these builds, sparing any that is running or that another profile keeps.
    pub fn prune(&self, lock: &StoreLock, ids: Vec<String>) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        for id in ids {
            match self.remove(lock, &id)? {
                Removal::Done => pruned.removed.push(id),
                Removal::InUse => pruned.in_use.push(id),
                Removal::Shared => {}
            }
        }
        Ok(pruned)
    }

    fn remove(&self, lock: &StoreLock, id: &str) -> Result<Removal> {
        self.change_state(lock, |state| state.history.retain(|known| known != id)).ok();
        if self.claims().get(id).is_some_and(|keepers| keepers.iter().any(|other| other.profile != self.profile)) {
            delete(&self.record_path(id));
            return Ok(Removal::Shared);
        }
        let image = self.image_of(id);
        if let Ok(folder) = File::open(self.folder(id)) {
            if self.is_in_use(id, &folder) {
                return Ok(Removal::InUse);
            }
            // One rename, so that no half-deleted build is ever seen. A full disk may have no room even for that.
            match Scratch::inside(&self.home.join("staging")) {
                Ok(bin) => fs_err::rename(self.folder(id), bin.path().join("removed"))?,
                Err(_) => fs_err::remove_dir_all(self.folder(id))?,
            }
        }
        [self.record_path(id), self.spare_path(id)].iter().for_each(|path| delete(path));
        // An engine that is out of reach keeps the image's mark, by which the next update finds it.
        let _ = image.map(|image| self.release_image(&image));
        Ok(Removal::Done)
    }

    pub fn is_running(&self, id: &str) -> bool {
        File::open(self.folder(id)).is_ok_and(|folder| self.is_in_use(id, &folder))
    }

    /// Fails if a program runs from any build but those of `excused`.
    pub fn require_unused(&self, excused: &[String]) -> Result<()> {
        let ids = self.claims().into_keys().chain(self.orphans());
        let running: Vec<_> = ids.filter(|id| !excused.contains(id) && self.is_running(id)).collect();
        if !running.is_empty() {
            return Err(Error::needs_user(
                Cause::STORE_BUSY,
                Problem::BuildStillRunning { builds: text::list(running) },
            )
            .hint(Hint::StopThenUninstall));
        }
        Ok(())
    }

    /// Only from the profile `default`.
    pub fn uninstall(&self, lock: StoreLock) -> Result<()> {
        self.require_unused(&[])?;
        let ids: Vec<_> = self.claims().into_keys().chain(self.orphans()).collect();
        for profile in self.profiles().skip(1) {
            profile.remove_profile(&lock)?;
        }
        let tools = self.active().map(|active| active.facts.tools).unwrap_or_default();
        self.state()?.launchers.iter().chain(&tools).for_each(|tool| delete(&self.bin().join(tool)));
        self.unlink_backend();
        delete(&self.home.join(CURRENT));
        for id in &ids {
            self.remove(&lock, id)?;
        }
        lock.workspace.clear();
        delete(&self.runtimes_folder());
        let files = [
            self.bin().join(OWN_NAME),
            self.proof_lock(),
            lock.workspace.build_log(),
            self.home.join(super::PACKAGE),
            self.home.join(super::WORKLOADS),
            self.home.join(super::LEFT_BEHIND),
            self.home.join(super::MODELS),
            self.home.join(super::NOTES),
            self.home.join(super::SERVICES),
            self.home.join(super::STOPPED),
            self.home.join(super::CRASHES),
            self.home.join(super::HISTORY),
            self.home.join(super::BISECTION),
            self.home.join(STATE),
            self.home.join(LOCK),
        ];
        files.iter().for_each(|path| delete(path));
        self.remove_dead_links();
        for folder in ["bin", "builds", "records", "downloads", "staging", "source", ""] {
            // Stays if anything that is not ours is left in it.
            let _ = std::fs::remove_dir(self.home.join(folder));
        }
        Ok(())
    }

    /// Clears what a killed run left behind.
    pub(super) fn sweep(&self, _: &StoreLock) {
        delete_where(&self.home.join("staging"), |name| name.starts_with(SCRATCH_PREFIX));
        for folder in [&self.home, &self.bin(), &self.profile_dir(), &self.launchers(), &self.runtimes_folder()] {
            delete_where(folder, |name| name.starts_with(atomic::TEMPORARY));
        }
        // The active build's record outlives its folder, as it says where to get a fresh copy.
        let records = self.profile_dir().join("records");
        for (folder, suffix) in [(&self.home.join("records"), ".spare"), (&records, ".json")] {
            let is_gone =
                |id: &str| super::ownership::is_id(id) && !self.folder(id).exists() && !self.is_active_anywhere(id);
            delete_where(folder, |name| name.strip_suffix(suffix).is_some_and(is_gone));
        }
        // A launcher may be writing a record, but not without this lock.
        if let Ok(_proof) = super::lock_file(&self.proof_lock(), std::time::Duration::ZERO, &|| {}) {
            delete_where(&records, |name| name.starts_with(atomic::TEMPORARY));
        }
    }

    /// The processes of this user that have a build's files loaded.
    pub fn processes(&self, id: &str) -> Vec<process::Occupant> {
        process::mapping(&self.folder(id))
    }

    /// A launcher's tool holds a lock, which shows across users and containers. One started directly shows in `/proc`.
    fn is_in_use(&self, id: &str, folder: &File) -> bool {
        matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            || !self.processes(id).is_empty()
            || self.image_of(id).is_some_and(|image| image.client().is_image_in_use(image.id).unwrap_or(false))
    }
}
