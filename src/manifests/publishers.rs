//! `manifests/publishers.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::gfx::{Backend, Gfx};

super::embed!(PUBLISHERS: Publishers = "publishers.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publishers {
    #[serde(rename = "publisher")]
    pub github: Vec<Publisher>,
    pub families: BTreeMap<String, Vec<Gfx>>,
    pub arch: BTreeMap<String, String>,
    pub conda: Conda,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    pub name: String,
    pub repo: String,
    pub tag: String,
    pub releases: usize,
    pub upstream_numbers: bool,
    #[serde(default)]
    pub drops_versions: bool,
    pub index: Index,
    pub pointer: Option<String>,
    pub provenance: Option<String>,
    pub source: Option<String>,
    #[serde(rename = "asset")]
    pub assets: Vec<AssetRule>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Index {
    Manifest { hashes: String, manifest: String },
    Checksums { file: String },
    Api,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssetRule {
    pub backend: Backend,
    pub name: String,
    pub glibc: Option<String>,
    #[serde(default)]
    pub targets: Vec<Gfx>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conda {
    pub channel: String,
    pub package: String,
    pub build: String,
    pub clients: Vec<String>,
}

pub fn by_name(name: &str) -> Option<&'static Publisher> {
    PUBLISHERS.github.iter().find(|publisher| publisher.name == name)
}

/// Whether the number in this publisher's tags is llama.cpp's own.
pub fn counts_upstream(name: &str) -> bool {
    by_name(name).is_none_or(|publisher| publisher.upstream_numbers)
}
