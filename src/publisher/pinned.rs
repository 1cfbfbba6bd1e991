//! A versioned TOML list of assets and wheels: the format of a mirror's index and of a lock file.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::edited::Edited;
use super::{Asset, Row, Wheel, WheelRow};
use crate::digest::Sha256;
use crate::error::{Error, Result};

pub const INDEX: &str = "index.toml";
const NEWEST: u32 = 2;

#[derive(Clone, Default)]
pub struct Pinned {
    pub assets: Vec<Asset>,
    pub wheels: Vec<Wheel>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    #[serde(default, rename = "asset")]
    assets: Vec<Row>,
    #[serde(default, rename = "wheel", skip_serializing_if = "Vec::is_empty")]
    wheels: Vec<WheelRow>,
}

pub fn parse(bytes: &[u8], place: &str) -> Result<Pinned> {
    let Document { assets, wheels, .. } = read_versioned(bytes, place, NEWEST)?;
    Ok(Pinned {
        assets: assets.into_iter().map(Into::into).collect(),
        wheels: wheels.into_iter().map(Into::into).collect(),
    })
}

pub fn render(heading: &str, Pinned { assets, wheels }: Pinned) -> String {
    let document = Document {
        version: NEWEST,
        assets: assets.into_iter().map(Into::into).collect(),
        wheels: wheels.into_iter().map(Into::into).collect(),
    };
    format!(
        "# {heading}\n{}",
        toml::to_string(&document).expect("it holds strings and numbers that TOML gave or a file has")
    )
}

/// Named by hash, so that a refresh never changes a file that an older index points at.
pub fn path_in_mirror(sha256: Option<Sha256>, name: &str) -> String {
    format!("files/{}/{name}", sha256.map(|hash| hash.to_string()).unwrap_or_default())
}

/// Reads a TOML file that people may have edited. The version comes first, as another one may have other fields.
pub fn read_versioned<T: DeserializeOwned>(bytes: &[u8], place: &str, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let content = Edited::new(bytes, place);
    match content.parse::<Versioned>()?.version {
        version if (1..=newest).contains(&version) => content.parse(),
        version => Err(Error::newer_format(place, version)),
    }
}
