//! Reads and changes `state.json`.

use super::{STATE, Store, StoreLock, format};
use crate::choices::Choices;
use crate::error::Result;
use crate::state::State;

impl Store {
    pub fn state(&self) -> Result<State> {
        Ok(format::read::<format::State>(&self.home.join(STATE))?.unwrap_or_default().into())
    }

    pub fn change_state(&self, _: &StoreLock, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state()?;
        change(&mut state);
        self.write(&self.home.join(STATE), &format::State::from(state), self.version())
    }

    /// gfxup 0.1 reads `state.json` before it changes anything, so this keeps it from harming what it does not know.
    fn version(&self) -> format::Version {
        if self.runtimes_folder().exists() { format::Version::Second } else { format::Version::First }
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
