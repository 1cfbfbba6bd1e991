//! One downloadable file of one release.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::manifests::publishers;
use crate::text;

pub const ARCH: &str = std::env::consts::ARCH;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asset {
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub name: String,
    pub kind: Kind,
    pub arch: String,
    /// What the publisher says it holds code for.
    pub targets: Vec<Gfx>,
    /// Without one, nothing is installed.
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
}

impl Asset {
    /// The ROCm that it was built with, for one that ships none and says so in its name.
    pub fn rocm_version(&self) -> Option<semver::Version> {
        let (_, rest) = self.name.rsplit_once("-rocm-")?;
        format!("{}.0", rest.split('-').next()?).parse().ok()
    }

    /// llama.cpp's own build number, where the tag tells it.
    pub fn upstream_number(&self) -> Option<u64> {
        self.tag.number().filter(|_| publishers::counts_upstream(&self.publisher))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Prebuilt(Backend),
    Source,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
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

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
