//! Brings a store that an earlier release wrote up to the newest format. Other old files are read as they are.

use std::time::Duration;

use super::{BISECTION, STATE, Store, StoreLock, WORKLOADS, format};
use crate::error::Result;
use crate::folder::delete;
use crate::progress::Silent;

impl Store {
    /// Cleans the files in which version 2 may have left secrets, unless this user may not or another run is at it.
    pub fn clean_old_secrets(&self) {
        let has_old_file =
            || self.home.join(BISECTION).exists() || self.profiles().any(|profile| profile.has_old_workloads());
        if self.has_old_workloads() || (self.is_outdated() && has_old_file()) {
            let _ = self.lock_within(Duration::ZERO, &Silent);
        }
    }

    pub(super) fn is_outdated(&self) -> bool {
        format::version_of(&self.home.join(STATE)).is_some_and(|version| version < format::NEWEST)
    }

    /// Killed halfway, it goes on at the next run.
    pub(super) fn migrate(&self, lock: &StoreLock) -> Result<()> {
        let is_outdated = self.is_outdated();
        if is_outdated {
            // Version 2 kept a line of what the user's script printed.
            delete(&self.home.join(BISECTION));
        }
        for profile in self.profiles().take(if is_outdated { usize::MAX } else { 0 }).chain([self.clone()]) {
            if profile.has_old_workloads() {
                profile.write_workloads(lock, profile.workloads()?)?;
            }
        }
        let state = self.state()?;
        let was_cut_short = state.launcher_sha256.is_none() && !state.launchers.is_empty();
        if is_outdated || was_cut_short {
            // The launchers are copies of the older gfxup, which could not read what is written from here on.
            if self.bin().join(super::OWN_NAME).exists() {
                self.copy_own_launchers(lock, &[])?;
            }
            self.change_state(lock, |_| {})?;
        }
        Ok(())
    }

    fn has_old_workloads(&self) -> bool {
        format::version_of(&self.profile_dir().join(WORKLOADS)).is_some_and(|version| version < format::NEWEST)
    }
}
