//! What the store remembers between runs. Losing it costs a download, never a working build.

use super::candidate::Rejection;
use super::choices::Choices;
use crate::digest::Sha256;
use crate::gfx::Backend;
use crate::publisher::Tag;

const MOST_REJECTIONS: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub choices: Option<Choices>,
    /// Build ids, from the most recently active.
    pub history: Vec<String>,
    pub stepped_back: Option<SteppedBack>,
    /// Keyed by a hash of the build and of all about the host that bore on the verdict.
    pub rejections: Vec<(Sha256, Rejection)>,
    /// The launchers in `bin`, which alone may be replaced or removed there.
    pub launchers: Vec<String>,
    pub launcher_sha256: Option<Sha256>,
    pub has_had_profiles: bool,
}

/// The build that the user left with `rollback` or `use`, which `update` must not return to.
#[derive(Clone, Debug, PartialEq)]
pub struct SteppedBack {
    pub backend: Backend,
    pub publisher: String,
    pub tag: Tag,
    /// gfxup 0.1 noted none of these.
    pub identity: Option<Sha256>,
    pub commit: Option<String>,
    pub to: Option<Backend>,
}

impl State {
    /// With the part that belongs to one profile taken from `own`.
    #[must_use]
    pub fn for_profile(self, own: Self) -> Self {
        Self { choices: own.choices, history: own.history, stepped_back: own.stepped_back, ..self }
    }

    pub fn remember(&mut self, key: Sha256, rejection: Rejection) {
        self.rejections.retain(|(known, _)| *known != key);
        self.rejections.insert(0, (key, rejection));
        self.rejections.truncate(MOST_REJECTIONS);
    }
}
