//! `manifests/flags.toml`.

use serde::Deserialize;

super::embed!(FLAGS: Flags = "flags.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flags {
    pub secrets: Vec<String>,
    pub serving: Group,
    pub paths: Vec<String>,
    pub models: Vec<String>,
    pub downloads: Vec<String>,
    pub not_generating: Vec<String>,
    pub not_on_cpu: Group,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub values: Vec<String>,
    pub switches: Vec<String>,
}
