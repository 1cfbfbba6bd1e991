//! `manifests/packages.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

super::embed!(PACKAGES: Packages = "packages.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Packages {
    #[serde(rename = "manager")]
    pub managers: Vec<Manager>,
    pub immutable: Vec<Immutable>,
    #[serde(rename = "need")]
    pub needs: Vec<Need>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manager {
    pub name: String,
    pub distros: Vec<String>,
    pub install: Vec<String>,
    pub yes: String,
    pub refresh: Option<Vec<String>>,
    pub repositories: Option<String>,
    #[serde(default)]
    pub dev: String,
    #[serde(default)]
    pub old_rocm: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Immutable {
    pub ids: Vec<String>,
    pub advice: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub provides: String,
    pub packages: BTreeMap<String, String>,
    pub amd: Option<String>,
    pub old_amd: Option<String>,
}
