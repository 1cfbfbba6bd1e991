//! What the store remembers between runs. Losing it costs a download, never a working build.

use serde::{Deserialize, Serialize};

use super::{Store, StoreLock, records};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::error::Result;
use crate::gfx::Backend;
use crate::publisher::Tag;
use crate::select::Choices;

const MOST_REJECTIONS: usize = 64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub choices: Option<Choices>,
    /// Build ids, from the most recently active.
    pub history: Vec<String>,
    /// The release that the user stepped back from, which `update` must not return to.
    pub held: Option<(Backend, String, Tag)>,
    /// Keyed by a hash of the build and of all about the host that bore on the verdict.
    pub rejections: Vec<(Sha256, Rejection)>,
    /// The launchers in `bin`, which alone may be replaced or removed there.
    pub launchers: Vec<String>,
    pub launcher_sha256: Option<Sha256>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub publisher: String,
    pub tag: Tag,
    pub asset: String,
    pub cause: Cause,
    pub detail: String,
}

impl State {
    pub fn remember(&mut self, key: Sha256, rejection: Rejection) {
        self.rejections.retain(|(known, _)| *known != key);
        self.rejections.insert(0, (key, rejection));
        self.rejections.truncate(MOST_REJECTIONS);
    }
}

impl Store {
    pub fn state(&self) -> Result<State> {
        Ok(records::read(&self.home.join("state.json"))?.unwrap_or_default())
    }

    pub fn change_state(&self, _: &StoreLock, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state()?;
        change(&mut state);
        records::write(&self.home.join("state.json"), &state)
    }

    /// What the user last asked of `install`.
    pub fn choices(&self) -> Result<Option<Choices>> {
        Ok(self
            .state()?
            .choices
            .or_else(|| self.active().ok().map(|active| active.choices.unwrap_or(active.build.choices))))
    }
}
