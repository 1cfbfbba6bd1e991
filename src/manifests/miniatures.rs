//! `manifests/miniatures.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

super::embed!(MINIATURES: Miniatures = "miniatures.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Miniatures {
    pub common: Common,
    #[serde(rename = "family")]
    pub families: Vec<Family>,
    pub types: BTreeMap<String, Type>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Common {
    pub tensors: Vec<Tensor>,
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    pub name: String,
    pub architecture: String,
    pub types: Vec<String>,
    pub tensors: Vec<Tensor>,
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Setting {
    Flag(bool),
    Count(u32),
    Number(f32),
    Counts(Vec<i32>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<u64>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub fill: Option<f32>,
    pub gain: Option<f32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Type {
    pub id: u32,
    pub block: (usize, usize),
    #[serde(default)]
    pub form: Form,
    #[serde(default)]
    pub scale_at: usize,
    pub minimum: Option<(usize, f32)>,
    pub spread: Option<f32>,
    pub never: Option<u8>,
}

/// How a block's scale is written, or for a plain type its one value.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    #[default]
    F16,
    E8m0,
    /// Four of them.
    E4m3,
    /// An f16, in the top four bits of each of four 16-bit words.
    Nibbles,
    PlainF32,
    PlainF16,
    PlainBf16,
    PlainE4m3,
}

pub fn family(name: &str) -> &'static Family {
    MINIATURES.families.iter().find(|family| family.name == name).expect("the tests look up every case's family")
}
