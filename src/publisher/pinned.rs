//! A versioned TOML list of assets: the format of a mirror's index and of a lock file.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Asset, Row};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::text;

pub const INDEX: &str = "index.toml";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    #[serde(default, rename = "asset")]
    assets: Vec<Row>,
}

pub fn parse(bytes: &[u8], place: &str) -> Result<Vec<Asset>> {
    read_versioned::<Document>(bytes, place, VERSION)
        .map(|document| document.assets.into_iter().map(Asset::from).collect())
}

pub fn render(heading: &str, assets: Vec<Asset>) -> String {
    let body = toml::to_string(&Document { version: VERSION, assets: assets.into_iter().map(Row::from).collect() })
        .expect("assets are strings and small numbers");
    format!("# {heading}\n{body}")
}

/// Named by hash, so that a refresh never changes a file that an older index points at.
pub fn path_in_mirror(asset: &Asset) -> String {
    format!("files/{}/{}", asset.sha256.map(|hash| hash.to_string()).unwrap_or_default(), asset.name)
}

/// Reads a TOML file that people may have edited. The version comes first, as another one may have other fields.
pub fn read_versioned<T: DeserializeOwned>(bytes: &[u8], place: &str, known: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let content = lowercase_keys(&text::decode(bytes));
    let wrong = |error: toml::de::Error| {
        let before = content.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Error::usage(format!("`{place}`, line {line}: {}", text::excerpt(error.message()))).hint(Hint::CorrectLine)
    };
    match toml::from_str::<Versioned>(&content).map_err(wrong)?.version {
        version if version == known => toml::from_str(&content).map_err(wrong),
        version => Err(Error::newer_format(format!("`{place}`"), version)),
    }
}

fn lowercase_keys(content: &str) -> String {
    let lower = |line: &str| {
        let (key, rest) = line.split_at(line.find(['=', '"', '\'', '#']).unwrap_or(line.len()));
        key.to_ascii_lowercase() + rest
    };
    content.split_inclusive('\n').map(lower).collect()
}
