//! `state.json`.

use serde::{Deserialize, Serialize};

use super::Backend;
use super::choices::Choices;
use crate::digest::Sha256;
use crate::domain::candidate as domain;
use crate::domain::evidence::Evidence;
use crate::domain::state::SteppedBack;
use crate::error::Cause;
use crate::label::Label;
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
    rejections: Vec<(Sha256, Rejection)>,
    launchers: Vec<String>,
    launcher_sha256: Option<Sha256>,
    /// From version 3 on.
    has_had_profiles: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Rejection {
    publisher: String,
    tag: Tag,
    asset: String,
    cause: Cause,
    detail: String,
    workload: Option<Label>,
    #[serde(default)]
    evidence: Vec<Evidence>,
}

impl From<crate::domain::state::State> for State {
    fn from(state: crate::domain::state::State) -> Self {
        let rejection = |(key, domain::Rejection { publisher, tag, asset, cause, detail, workload, evidence })| {
            (key, Rejection { publisher, tag, asset, cause, detail, workload, evidence })
        };
        Self {
            choices: state.choices.map(Into::into),
            history: state.history,
            held_identity: state.stepped_back.as_ref().and_then(|left| left.identity),
            held_commit: state.stepped_back.as_ref().and_then(|left| left.commit.clone()),
            held_for: state.stepped_back.as_ref().and_then(|left| left.to).map(Into::into),
            held: state.stepped_back.map(|left| (left.backend.into(), left.publisher, left.tag)),
            rejections: state.rejections.into_iter().map(rejection).collect(),
            launchers: state.launchers,
            launcher_sha256: state.launcher_sha256,
            has_had_profiles: Some(state.has_had_profiles),
        }
    }
}

impl State {
    /// `had_profiles` answers for a file that does not say.
    pub fn into_state(self, had_profiles: impl FnOnce() -> bool) -> crate::domain::state::State {
        let rejection = |(key, Rejection { publisher, tag, asset, cause, detail, workload, evidence })| {
            (key, domain::Rejection { publisher, tag, asset, cause, detail, workload, evidence })
        };
        crate::domain::state::State {
            choices: self.choices.map(Into::into),
            history: self.history,
            stepped_back: self.held.map(|(backend, publisher, tag)| SteppedBack {
                backend: backend.into(),
                publisher,
                tag,
                identity: self.held_identity,
                commit: self.held_commit,
                to: self.held_for.map(Into::into),
            }),
            rejections: self.rejections.into_iter().map(rejection).collect(),
            launchers: self.launchers,
            launcher_sha256: self.launcher_sha256,
            has_had_profiles: self.has_had_profiles.unwrap_or_else(had_profiles),
        }
    }
}
