//! `manifests/hazards.toml`.

use serde::Deserialize;

use crate::error::Cause;
use crate::gfx::Gfx;

super::embed!(HAZARDS: Hazards = "hazards.toml");

#[derive(Deserialize)]
pub struct Hazards {
    #[serde(rename = "hazard")]
    pub hazards: Vec<Hazard>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hazard {
    pub cause: Cause,
    pub gfx: Option<Gfx>,
    pub distro: Option<String>,
    pub rocm: Option<Vec<String>>,
    pub any_file: Option<Vec<String>>,
    #[serde(default)]
    pub no_file: Vec<String>,
    pub card_file: Option<(String, String)>,
    #[serde(default)]
    pub lacks_cwsr: bool,
    #[serde(default)]
    pub fault: bool,
    pub detail: String,
    pub fix: String,
}
