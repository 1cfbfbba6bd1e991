//! Brings a store that an earlier release wrote up to the newest format. Other old files are read as they are.

use std::time::Duration;

use super::{BISECTION, SERVICES, STATE, Store, StoreLock, WORKLOADS, format};
use crate::domain::build::Record;
use crate::domain::candidate::{Candidate, Expiry, Rejection};
use crate::domain::evidence::Evidence;
use crate::domain::verdict::PastVerdict;
use crate::error::{Cause, Result};
use crate::folder::delete;
use crate::freshness;
use crate::progress::Silent;

/// The version that gave each workload its standings, and put all verdicts into one record.
const WITH_STANDINGS: u64 = 4;

impl Store {
    /// Cleans the files in which an earlier version may have left secrets, unless this user may not or another run is at it.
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
        let state = self.state()?;
        let is_outdated = self.is_outdated();
        let was_cut_short = state.launcher_sha256.is_none() && !state.launchers.is_empty();
        // The launchers are copies of the older gfxup, which could not read what is written from here on.
        if (is_outdated || was_cut_short) && self.bin().join(super::OWN_NAME).exists() {
            self.copy_own_launchers(lock, &[])?;
        }
        if format::version_of(&self.home.join(BISECTION)).is_some_and(|version| version < WITH_STANDINGS) {
            // Version 2 kept a line of what the user's script printed.
            delete(&self.home.join(BISECTION));
        }
        self.take_in_service_verdicts(lock)?;
        for profile in self.profiles().chain([self.clone()]) {
            if profile.has_old_workloads() {
                profile.take_in_wrong_answers(lock)?;
                profile.write_workloads(lock, profile.workloads()?)?;
                profile.filter_notes_again(lock);
            }
        }
        if is_outdated {
            self.change_state(lock, |_| {})?;
        }
        Ok(())
    }

    /// Version 3 kept the builds that had failed in service with the services.
    fn take_in_service_verdicts(&self, lock: &StoreLock) -> Result<()> {
        let path = self.home.join(SERVICES);
        if format::version_of(&path).is_none_or(|version| version >= WITH_STANDINGS) {
            return Ok(());
        }
        let failed = format::read::<format::FailedInService>(&path)?.unwrap_or_default().failed;
        self.change_state(lock, |state| {
            for (build, rejection) in failed.into_iter().rev() {
                for profile in self.profiles() {
                    state.remember(PastVerdict::of_service(build, &profile.label(), rejection.clone()));
                }
            }
        })?;
        self.write(&path, &self.services()?)
    }

    /// Version 3 kept the builds whose answers were wrong with each workload.
    fn take_in_wrong_answers(&self, lock: &StoreLock) -> Result<()> {
        let host = self.host()?;
        let keys = self.workload_keys();
        for workload in self.workloads_file()?.workloads {
            let was_wrong = |record: &&Record| workload.wrong_setups().contains(&freshness::setup_of(record, &host));
            for record in self.kept()?.iter().filter(was_wrong) {
                let rejection = Rejection {
                    workload: Some(workload.name().clone()),
                    evidence: vec![Evidence::FoundWrong],
                    ..Candidate::kept(record).rejection(Cause::GARBAGE_OUTPUT, String::new())
                };
                let verdict = PastVerdict {
                    build: Some(record.key()),
                    expiry: Expiry::Hold,
                    host: Some(freshness::host_key(record, &host)),
                    workload: keys.of(workload.name()),
                    rejection,
                };
                // Version 3 did not take a build off its list when the owner accepted it.
                if !self.is_active(&record.build.id) {
                    self.change_state(lock, |state| state.remember(verdict))?;
                }
            }
        }
        Ok(())
    }

    fn has_old_workloads(&self) -> bool {
        format::version_of(&self.profile_dir().join(WORKLOADS)).is_some_and(|version| version < WITH_STANDINGS)
    }
}
