//! `state.json`.

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use crate::digest::Sha256;
use crate::domain::build::BuildKey;
use crate::domain::candidate::{Expiry, Rejection};
use crate::domain::state::SteppedBack;
use crate::domain::verdict::PastVerdict;
use crate::gfx::Backend;
use crate::publisher::Tag;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    choices: Option<Choices>,
    history: Vec<String>,
    held: Option<(Backend, String, Tag)>,
    held_identity: Option<Sha256>,
    held_commit: Option<String>,
    held_for: Option<Backend>,
    /// Before version 4, each was filed under one hash.
    #[serde(skip_serializing)]
    rejections: Vec<(Sha256, Rejection)>,
    verdicts: Vec<PastVerdict>,
    launchers: Vec<String>,
    launcher_sha256: Option<Sha256>,
    /// From version 3 on.
    has_had_profiles: Option<bool>,
}

/// The part of version 3's services file that now belongs with the other verdicts.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FailedInService {
    pub failed: Vec<(BuildKey, Rejection)>,
}

impl From<crate::domain::state::State> for State {
    fn from(state: crate::domain::state::State) -> Self {
        Self {
            choices: state.choices.map(Into::into),
            history: state.history,
            held_identity: state.stepped_back.as_ref().and_then(|left| left.identity),
            held_commit: state.stepped_back.as_ref().and_then(|left| left.commit.clone()),
            held_for: state.stepped_back.as_ref().and_then(|left| left.to),
            held: state.stepped_back.map(|left| (left.backend, left.publisher, left.tag)),
            rejections: Vec::new(),
            verdicts: state.verdicts,
            launchers: state.launchers,
            launcher_sha256: state.launcher_sha256,
            has_had_profiles: Some(state.has_had_profiles),
        }
    }
}

impl State {
    /// `had_profiles` answers for a file that does not say.
    pub fn into_state(self, had_profiles: impl FnOnce() -> bool) -> crate::domain::state::State {
        let old = self.rejections.into_iter().map(|(key, rejection)| PastVerdict {
            build: None,
            expiry: Expiry::Host,
            host: Some(key),
            workload: None,
            rejection,
        });
        crate::domain::state::State {
            choices: self.choices.map(Into::into),
            history: self.history,
            stepped_back: self.held.map(|(backend, publisher, tag)| SteppedBack {
                backend,
                publisher,
                tag,
                identity: self.held_identity,
                commit: self.held_commit,
                to: self.held_for,
            }),
            verdicts: self.verdicts.into_iter().chain(old).collect(),
            launchers: self.launchers,
            launcher_sha256: self.launcher_sha256,
            has_had_profiles: self.has_had_profiles.unwrap_or_else(had_profiles),
        }
    }
}
