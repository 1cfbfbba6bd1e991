//! `manifests/tuning.toml`.

use serde::Deserialize;

use crate::gfx::Backend;

super::embed!(TUNING: Tuning = "tuning.toml");

#[derive(Deserialize)]
pub struct Tuning {
    #[serde(rename = "setting")]
    pub tweaks: Vec<Tweak>,
}

/// A setting that may make a line faster. The manifest explains each field.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tweak {
    pub set: Vec<String>,
    pub default: Option<String>,
    pub backends: Vec<Backend>,
    pub min_gpus: usize,
    pub generates: bool,
    pub drafts: bool,
    pub evidence: String,
}
