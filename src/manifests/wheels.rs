//! `manifests/wheels.toml`.

use serde::Deserialize;

use crate::digest::Sha256;

super::embed!(WHEELS: Wheels = "wheels.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wheels {
    pub address: String,
    pub sonames: Vec<String>,
    pub pins: Vec<Pin>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub version: semver::Version,
    pub part: String,
    pub sha256: Sha256,
    pub size: Option<u64>,
}
