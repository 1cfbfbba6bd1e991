//! An asset and a wheel as mirror indexes, lock files and receipts write them, and as JSON shows them. Frozen.

use serde::{Deserialize, Deserializer, Serialize};

use super::wheel::{Part, Wheel};
use super::{Asset, Kind, Tag};
use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::manifests::publishers::Publisher;
use crate::text;

const KINDS: [(&str, Kind); 4] = [
    ("rocm", Kind::Prebuilt(Backend::Rocm)),
    ("vulkan", Kind::Prebuilt(Backend::Vulkan)),
    ("cpu", Kind::Prebuilt(Backend::Cpu)),
    ("source", Kind::Source),
];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    #[serde(deserialize_with = "publisher")]
    publisher: String,
    tag: Tag,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    commit: Option<String>,
    #[serde(deserialize_with = "name")]
    name: String,
    #[serde(serialize_with = "write_kind", deserialize_with = "read_kind")]
    kind: Kind,
    #[serde(deserialize_with = "lowercase_name")]
    arch: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    targets: Vec<Gfx>,
    /// A file that we read must state it.
    #[serde(deserialize_with = "required")]
    sha256: Option<Sha256>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
}

/// From version 2 on.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelRow {
    rocm: semver::Version,
    #[serde(serialize_with = "write_part", deserialize_with = "read_part")]
    part: Part,
    #[serde(deserialize_with = "required")]
    sha256: Option<Sha256>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
}

impl From<Wheel> for WheelRow {
    fn from(Wheel { version, part, sha256, size }: Wheel) -> Self {
        Self { rocm: version, part, sha256, size }
    }
}

impl From<WheelRow> for Wheel {
    fn from(WheelRow { rocm, part, sha256, size }: WheelRow) -> Self {
        Self { version: rocm, part, sha256, size }
    }
}

impl From<Asset> for Row {
    fn from(Asset { publisher, tag, commit, name, kind, arch, targets, sha256, size }: Asset) -> Self {
        Self { publisher, tag, commit, name, kind, arch, targets, sha256, size }
    }
}

impl From<Row> for Asset {
    fn from(Row { publisher, tag, commit, name, kind, arch, targets, sha256, size }: Row) -> Self {
        Self { publisher, tag, commit, name, kind, arch, targets, sha256, size }
    }
}

fn write_part<S: serde::Serializer>(part: &Part, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(part)
}

fn read_part<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Part, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

fn write_kind<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    KINDS.iter().find(|(_, known)| known == kind).map(|(word, _)| word).serialize(serializer)
}

fn read_kind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Kind, D::Error> {
    let given = String::deserialize(deserializer)?;
    let known = KINDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(given.trim())).map(|(_, kind)| *kind);
    known.ok_or_else(|| {
        serde::de::Error::custom(format!("`{given}` is not one of {}", text::list(KINDS.map(|(word, _)| word))))
    })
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

/// A fork's name, from version 2 on.
fn publisher<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let given = String::deserialize(deserializer)?;
    Publisher::fork(given.trim())
        .map_or_else(|| lowercase_name(serde::de::value::StringDeserializer::new(given)), |fork| Ok(fork.name))
}

fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Sha256>, D::Error> {
    Sha256::deserialize(deserializer).map(Some)
}
