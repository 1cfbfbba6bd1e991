//! One downloadable file of one release. The same record is a row of a mirror's index and of a lock file.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::manifests::publishers;
use crate::text;

pub const ARCH: &str = std::env::consts::ARCH;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asset {
    #[serde(deserialize_with = "lowercase_name")]
    pub publisher: String,
    pub tag: Tag,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(deserialize_with = "name")]
    pub name: String,
    pub kind: Kind,
    #[serde(deserialize_with = "lowercase_name")]
    pub arch: String,
    /// What the publisher says it holds code for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Gfx>,
    /// Without one, nothing is installed. A file that we read must state it.
    #[serde(deserialize_with = "required")]
    pub sha256: Option<Sha256>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
}

impl Asset {
    /// llama.cpp's own build number, where the tag tells it.
    pub fn upstream_number(&self) -> Option<u64> {
        self.tag
            .number()
            .filter(|_| publishers::by_name(&self.publisher).is_none_or(|publisher| publisher.upstream_numbers))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Kind {
    Prebuilt(Backend),
    Source,
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let all = [
            Self::Prebuilt(Backend::Rocm),
            Self::Prebuilt(Backend::Vulkan),
            Self::Prebuilt(Backend::Cpu),
            Self::Source,
        ];
        let known = all.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| format!("`{text}` is not one of {}", text::list(all)))
    }
}

impl From<Kind> for String {
    fn from(kind: Kind) -> Self {
        kind.to_string()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prebuilt(backend) => backend.fmt(f),
            Self::Source => f.pad("source"),
        }
    }
}

/// A release's name, such as `b10069-mix-fb3d4ca`. Safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tag(String);

impl Tag {
    pub fn of_build(number: Option<u64>) -> Self {
        Self(number.map_or("unknown".into(), |number| format!("b{number}")))
    }

    pub fn number(&self) -> Option<u64> {
        self.0.strip_prefix('b')?.split('-').next()?.parse().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Tag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tag = text.trim().to_ascii_lowercase();
        if !text::is_plain_name(&tag) {
            return Err(format!("`{}` is not a release tag such as b10069-mix-fb3d4ca", text::excerpt(text)));
        }
        // conda-forge's versions are bare build numbers.
        Ok(tag.parse().map_or(Self(tag), |number| Self::of_build(Some(number))))
    }
}

impl TryFrom<String> for Tag {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Tag> for String {
    fn from(tag: Tag) -> Self {
        tag.0
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?.trim().to_owned();
    if text::is_plain_name(&name) {
        Ok(name)
    } else {
        Err(serde::de::Error::custom(format!("`{name}` is not a plain name of letters, digits and `._-+`")))
    }
}

fn lowercase_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    name(deserializer).map(|name| name.to_ascii_lowercase())
}

fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Sha256>, D::Error> {
    Sha256::deserialize(deserializer).map(Some)
}
