//! `state.json`.

use serde::{Deserialize, Serialize};

use super::Backend;
use super::choices::Choices;
use crate::candidate as domain;
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::publisher::Tag;
use crate::state::SteppedBack;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    choices: Option<Choices>,
    history: Vec<String>,
    held: Option<(Backend, String, Tag)>,
    held_commit: Option<String>,
    held_for: Option<Backend>,
    rejections: Vec<(Sha256, Rejection)>,
    launchers: Vec<String>,
    launcher_sha256: Option<Sha256>,
}

#[derive(Serialize, Deserialize)]
struct Rejection {
    publisher: String,
    tag: Tag,
    asset: String,
    cause: Cause,
    detail: String,
}

impl From<crate::state::State> for State {
    fn from(state: crate::state::State) -> Self {
        let rejection = |(key, domain::Rejection { publisher, tag, asset, cause, detail })| {
            (key, Rejection { publisher, tag, asset, cause, detail })
        };
        Self {
            choices: state.choices.map(Into::into),
            history: state.history,
            held_commit: state.stepped_back.as_ref().and_then(|left| left.commit.clone()),
            held_for: state.stepped_back.as_ref().and_then(|left| left.to).map(Into::into),
            held: state.stepped_back.map(|left| (left.backend.into(), left.publisher, left.tag)),
            rejections: state.rejections.into_iter().map(rejection).collect(),
            launchers: state.launchers,
            launcher_sha256: state.launcher_sha256,
        }
    }
}

impl From<State> for crate::state::State {
    fn from(stored: State) -> Self {
        let rejection = |(key, Rejection { publisher, tag, asset, cause, detail })| {
            (key, domain::Rejection { publisher, tag, asset, cause, detail })
        };
        Self {
            choices: stored.choices.map(Into::into),
            history: stored.history,
            stepped_back: stored.held.map(|(backend, publisher, tag)| SteppedBack {
                backend: backend.into(),
                publisher,
                tag,
                commit: stored.held_commit,
                to: stored.held_for.map(Into::into),
            }),
            rejections: stored.rejections.into_iter().map(rejection).collect(),
            launchers: stored.launchers,
            launcher_sha256: stored.launcher_sha256,
        }
    }
}
