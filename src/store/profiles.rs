//! Profiles. Each has its own active build, choices and proofs, and a claim on every build that it holds a record of.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{CURRENT, PROFILE_STATE, PROFILES, Pruned, Store, StoreLock, format, ownership};
use crate::domain::build::Record;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::{delete, names};
use crate::label::Label;

const DEFAULT: &str = "default";

impl Store {
    /// The same store, seen from another profile.
    #[must_use]
    pub fn with_profile(&self, name: &Label) -> Self {
        Self { home: self.home.clone(), profile: Some(name.clone()).filter(|name| name.as_str() != DEFAULT) }
    }

    pub fn profile(&self) -> &str {
        self.profile.as_ref().map_or(DEFAULT, Label::as_str)
    }

    pub fn label(&self) -> Label {
        self.profile.clone().unwrap_or(Label::made_from(DEFAULT))
    }

    pub fn is_default(&self) -> bool {
        self.profile.is_none()
    }

    pub fn has_profile(&self) -> bool {
        self.is_default() || self.profile_dir().join(PROFILE_STATE).exists() || self.active_id().is_some()
    }

    /// `default` first, whether or not it holds anything. Each is looked at only when it is reached.
    pub fn profiles(&self) -> impl Iterator<Item = Self> {
        let folders = names(&self.home.join(PROFILES)).into_iter();
        let labels = folders.filter_map(|name| name.parse().ok().filter(|label: &Label| label.as_str() == name));
        let named =
            labels.map(|name| self.with_profile(&name)).filter(|store| !store.is_default() && store.has_profile());
        std::iter::once(Self::at(self.home.clone())).chain(named)
    }

    /// For each build, the profiles that keep it.
    pub fn claims(&self) -> BTreeMap<String, Vec<Self>> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for profile in self.profiles() {
            profile.ids().into_iter().for_each(|id| claims.entry(id).or_default().push(profile.clone()));
        }
        claims
    }

    /// The builds that only other profiles keep, each as the first of them knows it.
    pub fn shared(&self) -> Result<Vec<Record>> {
        let others = self.first_keepers_of_the_rest().into_iter();
        others.filter_map(|(id, keeper)| keeper?.record_if_any(&id).transpose()).collect()
    }

    /// Builds that were still running when their last profile was removed.
    pub fn orphans(&self) -> Vec<String> {
        let unclaimed = self.first_keepers_of_the_rest().into_iter().filter(|(_, keeper)| keeper.is_none());
        unclaimed.map(|(id, _)| id).filter(|id| self.receipt_path(id).exists()).collect()
    }

    /// For each build that this profile does not keep, the first that does. `update --all` asks in every profile, so
    /// no more profiles are read than it takes.
    fn first_keepers_of_the_rest(&self) -> BTreeMap<String, Option<Self>> {
        let own = self.ids();
        let rest = names(&self.home.join("builds")).into_iter().filter(|id| ownership::is_id(id) && !own.contains(id));
        let mut keepers: BTreeMap<_, Option<Self>> = rest.map(|id| (id, None)).collect();
        for profile in self.profiles() {
            if keepers.values().all(Option::is_some) {
                break;
            }
            for id in profile.ids() {
                if let Some(keeper @ None) = keepers.get_mut(&id) {
                    *keeper = Some(profile.clone());
                }
            }
        }
        keepers
    }

    /// The active build of each profile that has one.
    pub fn actives(&self) -> Result<Vec<Record>> {
        self.profiles().filter_map(|profile| profile.active_if_any().transpose()).collect()
    }

    pub fn is_active_anywhere(&self, id: &str) -> bool {
        self.profiles().any(|profile| profile.is_active(id))
    }

    /// Where the profile's own files are. Those of `default` are at the top.
    pub(super) fn profile_dir(&self) -> PathBuf {
        self.profile.as_ref().map_or(self.home.clone(), |name| self.home.join(PROFILES).join(name.as_str()))
    }

    pub(super) fn make_profile(&self, lock: &StoreLock) -> Result<()> {
        if !self.has_profile() {
            if names(&self.profile_dir()).iter().any(|name| !name.starts_with(super::atomic::TEMPORARY)) {
                let problem = Problem::InWayOfProfile { path: self.profile_dir() };
                return Err(Error::needs_user(Cause::FILESYSTEM, problem).hint(Hint::MoveAway));
            }
            Self::at(self.home.clone()).change_state(lock, |state| state.has_had_profiles = true)?;
            fs_err::create_dir_all(self.profile_dir())?;
            self.write(&self.profile_dir().join(PROFILE_STATE), &format::State::default())?;
        }
        Ok(["bin", "records"].iter().try_for_each(|folder| fs_err::create_dir_all(self.profile_dir().join(folder)))?)
    }

    /// Removes a named profile, and the builds that no other keeps. Killed halfway, it can be run again.
    pub fn remove_profile(&self, lock: &StoreLock) -> Result<Pruned> {
        let ids = self.ids();
        let profile_dir = self.profile_dir();
        delete(&profile_dir.join(CURRENT));
        let pruned = self.prune(lock, ids)?;
        ["bin", "records", super::WORKLOADS, super::NOTES, super::LEFT_BEHIND, PROFILE_STATE]
            .iter()
            .for_each(|name| delete(&profile_dir.join(name)));
        // Each stays if anything that is not ours is left in it.
        let _ = std::fs::remove_dir(profile_dir).and_then(|()| std::fs::remove_dir(self.home.join(PROFILES)));
        Self::at(self.home.clone()).remove_launchers(lock)?;
        Ok(pruned)
    }
}
