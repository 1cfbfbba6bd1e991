//! Turns what a release says about its files into assets. No I/O.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ARCH, Asset, Kind, Tag};
use crate::digest::{Sha256, parse_checksums};
use crate::gfx::{Backend, Gfx};
use crate::manifests::publishers::{Pattern, Publisher, members};
use crate::text;

pub struct File {
    pub name: String,
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
    /// Where the release itself states them, which outranks our table.
    pub targets: Vec<Gfx>,
}

#[derive(Deserialize)]
struct Hashes {
    release_tag: Option<String>,
    source_commit: Option<String>,
    artifacts: BTreeMap<String, Hashed>,
}

#[derive(Deserialize)]
struct Hashed {
    sha256: Option<String>,
}

#[derive(Deserialize)]
struct Manifest {
    artifacts: Vec<Described>,
}

#[derive(Deserialize)]
struct Described {
    asset_name: Option<String>,
    mapped_targets: Option<Vec<String>>,
}

pub fn json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_str(&text::decode(bytes)).map_err(|error| text::excerpt(&error.to_string()))
}

/// Reads Unsloth's pair of files, and returns the source commit too. They must belong to `tag` and to each other.
pub fn from_manifest(
    tag: &Tag,
    hashes: &[u8],
    manifest_name: &str,
    manifest: &[u8],
) -> Result<(Vec<File>, Option<String>), String> {
    let hashes: Hashes = json(hashes).map_err(|error| format!("its list of hashes cannot be read: {error}"))?;
    if let Some(other) = hashes.release_tag.filter(|stated| stated.parse().as_ref() != Ok(tag)) {
        return Err(format!("its list of hashes belongs to `{}`", text::excerpt(&other)));
    }
    let hash_of = |name: &str| hashes.artifacts.get(name)?.sha256.as_ref()?.parse::<Sha256>().ok();
    if hash_of(manifest_name).is_some_and(|listed| listed != Sha256::of(manifest)) {
        return Err("its manifest does not match its own listed SHA-256".into());
    }
    let manifest: Manifest = json(manifest).map_err(|error| format!("its manifest cannot be read: {error}"))?;
    let mut targets: BTreeMap<String, Vec<Gfx>> =
        hashes.artifacts.keys().map(|name| (name.clone(), Vec::new())).collect();
    targets.extend(manifest.artifacts.into_iter().filter_map(|entry| {
        Some((entry.asset_name?, entry.mapped_targets.iter().flatten().filter_map(|gfx| gfx.parse().ok()).collect()))
    }));
    let files = targets.into_iter().map(|(name, targets)| File { sha256: hash_of(&name), name, size: None, targets });
    Ok((files.collect(), hashes.source_commit.as_deref().and_then(commit)))
}

pub fn from_checksums(bytes: &[u8]) -> Vec<File> {
    let listed = parse_checksums(&text::decode(bytes)).into_iter();
    listed.map(|(name, sha256)| File { name, sha256: Some(sha256), size: None, targets: Vec::new() }).collect()
}

/// The tags in a `releases.atom` feed.
pub fn feed_tags(feed: &[u8]) -> Vec<String> {
    text::decode(feed)
        .split("/releases/tag/")
        .skip(1)
        .filter_map(|rest| rest.split(['"', '\'', '<']).next())
        .map(str::to_owned)
        .collect()
}

pub fn commit(text: &str) -> Option<String> {
    ((5..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| text.to_ascii_lowercase())
}

/// Those of `files` that are builds for this architecture, or the source.
pub fn classify(publisher: &Publisher, tag: &Tag, commit: Option<&str>, files: Vec<File>) -> Vec<Asset> {
    let compile = |pattern: &Pattern| pattern.compile(tag.as_str()).ok();
    let prebuilt = publisher.assets.iter().map(|rule| (&rule.name, Kind::Prebuilt(rule.backend), &rule.targets[..]));
    let rules = prebuilt.chain(publisher.source.iter().map(|name| (name, Kind::Source, &[][..])));
    let rules: Vec<_> = rules.filter_map(|(name, kind, stated)| Some((compile(name)?, kind, stated))).collect();
    let foreign = publisher.exclude.as_ref().and_then(compile);
    let asset = |file: File| {
        let (captures, kind, stated) =
            rules.iter().find_map(|(name, kind, stated)| Some((name.captures(&file.name)?, *kind, *stated)))?;
        let targets = match captures.name("family") {
            _ if kind != Kind::Prebuilt(Backend::Rocm) => Vec::new(),
            _ if !file.targets.is_empty() => file.targets.clone(),
            family => family
                .map(|family| members(family.as_str()))
                .filter(|members| !members.is_empty())
                .unwrap_or_else(|| stated.to_vec()),
        };
        Some(Asset {
            publisher: publisher.name.clone(),
            tag: tag.clone(),
            commit: commit.map(str::to_owned),
            name: file.name.clone(),
            kind,
            arch: ARCH.into(),
            targets,
            sha256: file.sha256,
            size: file.size,
        })
    };
    files
        .into_iter()
        .filter(|file| {
            text::is_plain_name(&file.name) && foreign.as_ref().is_none_or(|foreign| !foreign.is_match(&file.name))
        })
        .filter_map(asset)
        .collect()
}

/// The oldest glibc that a publisher's build runs on.
pub fn glibc_floor<'a>(publisher: &'a Publisher, asset: &Asset) -> &'a str {
    let rule = publisher
        .assets
        .iter()
        .find(|rule| rule.name.compile(asset.tag.as_str()).is_ok_and(|name| name.is_match(&asset.name)));
    rule.and_then(|rule| rule.glibc.as_deref()).or(publisher.glibc.as_deref()).unwrap_or("2.34")
}
