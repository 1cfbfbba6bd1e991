//! Reads and changes `state.json`.

use std::path::Path;

use super::{PROFILE_STATE, STATE, Store, StoreLock, format};
use crate::domain::choices::Choices;
use crate::domain::state::State;
use crate::error::Result;

impl Store {
    /// The profile's own choices and history, with the rejections and launchers that all share.
    pub fn state(&self) -> Result<State> {
        let shared = read(&self.home.join(STATE))?;
        Ok(if self.is_default() { shared } else { shared.for_profile(self.own_state()?) })
    }

    pub(super) fn own_state(&self) -> Result<State> {
        read(&self.profile_dir().join(if self.is_default() { STATE } else { PROFILE_STATE }))
    }

    pub fn change_state(&self, _: &StoreLock, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state()?;
        change(&mut state);
        if !self.is_default() {
            if self.has_profile() {
                let own = format::State::from(State::default().for_profile(state.clone()));
                self.write(&self.profile_dir().join(PROFILE_STATE), &own)?;
            }
            state = state.for_profile(read(&self.home.join(STATE))?);
        }
        self.write(&self.home.join(STATE), &format::State::from(state))
    }

    /// In a store that has never had another profile, every build is `default`'s, even one whose record is lost.
    pub(super) fn is_sole_profile(&self) -> bool {
        self.is_default()
            && self.own_state().is_ok_and(|state| !state.has_had_profiles)
            && self.profiles().nth(1).is_none()
    }

    /// What the user last asked of `install`. The active build carries it, so that one rename switches both.
    pub fn choices(&self) -> Result<Option<Choices>> {
        let noted = self.state()?.choices;
        Ok(match self.latest_record(&self.active_id().unwrap_or_default())? {
            Some(active) => Some(active.choices),
            None => noted.or_else(|| Some(self.active().ok()?.choices)),
        })
    }
}

fn read(path: &Path) -> Result<State> {
    let stored = format::read::<format::State>(path)?.unwrap_or_default();
    // Version 2 said so by being version 2.
    Ok(stored.into_state(|| format::version_of(path) == Some(2)))
}
