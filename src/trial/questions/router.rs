//! Asks for the list of models. A router's list gives each model's whole command line, so its presets need not be
//! merged here.

use serde::Deserialize;

use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::llama::{ServerError, flag_value};

#[derive(Deserialize)]
struct Listing {
    data: Vec<Model>,
}

#[derive(Deserialize)]
pub struct Model {
    id: String,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    /// The program comes first.
    args: Vec<String>,
}

pub fn list(session: &mut Session) -> Result<Vec<Model>, ServerError> {
    Ok(session.server.get::<Listing>("v1/models")?.data)
}

/// A router also offers all that is in the cache. Only the models that its presets or its folder name count.
pub fn ask(session: &mut Session) -> Asked {
    let presets: Vec<_> = session.settings.presets().iter().map(|(name, _)| repository(name)).collect();
    for Model { id, status } in list(session)? {
        let words: Vec<_> =
            status.into_iter().flat_map(|status| status.args).skip_while(|word| !word.starts_with('-')).collect();
        let is_from_cache = flag_value(&words, &["--hf-repo"]).is_some();
        if !is_from_cache || presets.contains(&repository(&id)) {
            session.run.routes.insert(id, words);
        }
    }
    Ok(Some(Answer::Names(session.run.routes.keys().cloned().collect())))
}

/// Returns a model's name without its quantisation.
fn repository(name: &str) -> String {
    name.split(':').next().unwrap_or(name).to_lowercase()
}
