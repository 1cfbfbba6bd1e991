//! `manifests/publishers.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use regex::Regex;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::gfx::{Backend, Gfx};
use crate::label::Label;
use crate::text;

super::embed!(PUBLISHERS: Publishers = "publishers.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publishers {
    #[serde(rename = "publisher")]
    pub github: Vec<Publisher>,
    pub families: BTreeMap<String, Vec<Gfx>>,
    pub arch: BTreeMap<String, String>,
    pub conda: Conda,
    fork: Fork,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fork {
    exclude: Pattern,
    #[serde(rename = "asset")]
    assets: Vec<AssetRule>,
}

/// What `--from` puts before a fork's repository.
pub const FORK: &str = "github:";

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    #[serde(default, deserialize_with = "lowercase_name")]
    pub name: String,
    #[serde(deserialize_with = "repository")]
    pub repo: String,
    /// Without one, any tag will do, and releases go by date.
    pub tag: Option<Pattern>,
    pub releases: Option<NonZeroUsize>,
    #[serde(default)]
    pub upstream_numbers: bool,
    #[serde(default)]
    pub drops_versions: bool,
    #[serde(default)]
    pub preferred: bool,
    #[serde(default)]
    pub index: Index,
    pub glibc: Option<String>,
    pub pointer: Option<String>,
    pub provenance: Option<String>,
    pub source: Option<Pattern>,
    pub exclude: Option<Pattern>,
    #[serde(default, rename = "asset")]
    pub assets: Vec<AssetRule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Index {
    Manifest {
        hashes: String,
        manifest: String,
    },
    Checksums {
        file: String,
    },
    #[default]
    Api,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssetRule {
    pub backend: Backend,
    pub name: Pattern,
    pub glibc: Option<String>,
    #[serde(default)]
    pub targets: Vec<Gfx>,
}

/// A regular expression for a whole name.
#[derive(Clone, Deserialize)]
pub struct Pattern(pub Spanned<String>);

impl Publisher {
    /// From a name such as `github:owner/repo`.
    pub fn fork(name: &str) -> Option<Self> {
        let repo = name.strip_prefix(FORK).filter(|repo| is_repository(repo))?;
        Some(Self { name: name.into(), repo: repo.into(), ..Self::default() }.completed())
    }

    /// With what the user left out taken as for a fork.
    #[must_use]
    pub fn completed(mut self) -> Self {
        if self.name.is_empty() {
            self.name = format!("{FORK}{}", self.repo);
        }
        if self.assets.is_empty() {
            self.assets.clone_from(&PUBLISHERS.fork.assets);
            self.exclude.get_or_insert_with(|| PUBLISHERS.fork.exclude.clone());
        }
        for rule in self.assets.iter_mut().filter(|rule| rule.backend == Backend::Rocm && rule.targets.is_empty()) {
            rule.targets = super::targets::all();
        }
        self
    }

    /// Whether a release's tag is known from its build number alone.
    pub fn has_bare_tags(&self) -> bool {
        self.tag.as_ref().is_some_and(|pattern| pattern.0.get_ref() == r"b\d+")
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        [&self.tag, &self.source, &self.exclude].into_iter().flatten().chain(self.assets.iter().map(|rule| &rule.name))
    }
}

impl Pattern {
    pub fn compile(&self, tag: &str) -> Result<Regex, regex::Error> {
        let here = std::env::consts::ARCH;
        let others = PUBLISHERS.arch.iter().filter(|(name, _)| *name != here).flat_map(|(name, short)| [name, short]);
        let pattern = self
            .0
            .get_ref()
            .replace("{tag}", &format!("(?i:{})", regex::escape(tag)))
            .replace("{arch}", PUBLISHERS.arch.get(here).map_or(here, String::as_str))
            .replace("{other_arch}", &text::join(others, "|"));
        Regex::new(&format!("^(?:{pattern})$"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.compile("").is_ok_and(|pattern| pattern.is_match(name))
    }
}

fn is_repository(name: &str) -> bool {
    name.split_once('/').is_some_and(|(owner, repo)| text::is_plain_name(owner) && text::is_plain_name(repo))
}

fn repository<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Some(String::deserialize(deserializer)?.trim().to_owned())
        .filter(|repo| is_repository(repo))
        .ok_or_else(|| serde::de::Error::custom("expected OWNER/REPO"))
}

fn lowercase_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Label::deserialize(deserializer).map(|name| name.to_string())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conda {
    pub channel: String,
    pub package: String,
    pub build: String,
    pub clients: Vec<String>,
}

/// The targets of a family such as `gfx120X`, or the one target of that name. Empty if it is neither.
pub fn members(family: &str) -> Vec<Gfx> {
    let known = PUBLISHERS.families.iter().find(|(name, _)| name.eq_ignore_ascii_case(family));
    known.map_or_else(|| family.parse().into_iter().collect(), |(_, members)| members.clone())
}

/// The targets that an archive's name promises.
pub fn promised_by(name: &str) -> Vec<Gfx> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    words.filter(|word| word.starts_with("gfx")).flat_map(|word| members(&word)).collect()
}

pub fn by_name(name: &str) -> Option<&'static Publisher> {
    PUBLISHERS.github.iter().find(|publisher| publisher.name == name)
}

/// Whether the number in this publisher's tags is llama.cpp's own.
pub fn counts_upstream(name: &str) -> bool {
    by_name(name)
        .map_or(["packed", "local", &PUBLISHERS.conda.channel].contains(&name), |publisher| publisher.upstream_numbers)
}
