//! `manifests/guards.toml`.

use serde::Deserialize;

use crate::gfx::Backend;

super::embed!(GUARDS: Guards = "guards.toml");

#[derive(Deserialize)]
pub struct Guards {
    #[serde(rename = "guard")]
    pub guards: Vec<Guard>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guard {
    pub message: String,
    pub backends: Vec<Backend>,
    pub tools: Vec<String>,
    pub first_build: Option<u64>,
    pub last_build: Option<u64>,
    pub has_flag: Option<String>,
    pub min_gpus: usize,
    pub when: Vec<Condition>,
    pub unless: Vec<Condition>,
    pub add: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    pub flags: Vec<String>,
    pub env: Option<String>,
    pub is: Vec<String>,
    pub at_least: Option<u64>,
}
