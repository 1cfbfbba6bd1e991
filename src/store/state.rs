//! Reads and changes `state.json`.

use std::path::Path;

use super::format::{self, Version};
use super::{PROFILE_STATE, STATE, Store, StoreLock};
use crate::choices::Choices;
use crate::error::Result;
use crate::state::State;

impl Store {
    /// The profile's own choices and history, with the rejections and launchers that all share.
    pub fn state(&self) -> Result<State> {
        let shared = read(&self.home.join(STATE))?;
        Ok(if self.is_default() { shared } else { shared.for_profile(self.own_state()?) })
    }

    pub(super) fn own_state(&self) -> Result<State> {
        read(&self.desk().join(if self.is_default() { STATE } else { PROFILE_STATE }))
    }

    pub fn change_state(&self, _: &StoreLock, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state()?;
        change(&mut state);
        if !self.is_default() {
            if self.has_profile() {
                let own = format::State::from(State::default().for_profile(state.clone()));
                self.write(&self.desk().join(PROFILE_STATE), &own, Version::Second)?;
            }
            state = state.for_profile(read(&self.home.join(STATE))?);
        }
        self.write(&self.home.join(STATE), &format::State::from(state), self.version())
    }

    /// gfxup 0.1 reads `state.json` before it changes anything, so this keeps it from harming what it does not know.
    pub(super) fn shut_out_first_release(&self, _: &StoreLock) -> Result<()> {
        let path = self.home.join(STATE);
        self.write(&path, &format::State::from(read(&path)?), Version::Second)
    }

    /// In a store that has never had another profile, every build is `default`'s, even one whose record is lost.
    pub(super) fn is_sole_profile(&self) -> bool {
        self.is_default() && self.version() == Version::First
    }

    fn version(&self) -> Version {
        let holds_more = self.runtimes_folder().exists()
            || self.home.join(super::WORKLOADS).exists()
            || self.profiles().nth(1).is_some();
        format::version_of(&self.home.join(STATE)).max(if holds_more { Version::Second } else { Version::First })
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
    Ok(format::read::<format::State>(path)?.unwrap_or_default().into())
}
