//! `manifests/guards.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::gfx::Backend;

super::embed!(GUARDS: Guards = "guards.toml");

#[derive(Deserialize)]
pub struct Guards {
    #[serde(rename = "guard")]
    pub guards: Vec<Guard>,
    #[serde(rename = "change")]
    pub changes: BTreeMap<String, Change>,
}

/// Something that llama.cpp has mended.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    build: u64,
    later_flag: String,
}

impl Change {
    /// `flags` are those of the build's `--help`.
    pub fn is_in(&self, number: Option<u64>, flags: &[String]) -> bool {
        number.map_or_else(|| flags.contains(&self.later_flag), |number| number >= self.build)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guard {
    pub message: String,
    pub backends: Vec<Backend>,
    pub tools: Vec<String>,
    pub first_build: Option<u64>,
    pub last_build: Option<u64>,
    pub until: Option<String>,
    pub has_flag: Option<String>,
    pub min_gpus: usize,
    pub on_apu: bool,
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
    pub model_has: Option<String>,
    pub adds_up: bool,
    pub all: Vec<Self>,
    pub any: Vec<Self>,
}
