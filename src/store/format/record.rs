//! A build's record, and its receipt, which is its first record and a list of its files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use crate::archive::{Content, FileHash, Inventory};
use crate::digest::Sha256;
use crate::domain::build::{self as domain, Origin};
use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::environment::Plan;
use crate::error::Cause;
use crate::host::Lineup;
use crate::publisher::{Row, Tag};

#[derive(Serialize, Deserialize)]
pub struct Record {
    build: Build,
    facts: Facts,
    plan: Plan,
    proof: Proof,
    wanted: Proof,
    choices: Option<Choices>,
    watched: Vec<PathBuf>,
    fingerprint: Option<Sha256>,
    failure: Option<String>,
    failure_cause: Option<Cause>,
    flaws: Option<Vec<Flaw>>,
    #[serde(default)]
    sound_cases: Vec<String>,
    flaws_key: Option<Sha256>,
    /// Discrete, integrated and other vendors' GPUs.
    lineup: Option<[usize; 3]>,
    #[serde(default)]
    bad_days: Vec<u64>,
    /// The host's fingerprint, the time, and the seconds to wait.
    put_off: Option<(Sha256, u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Build {
    id: String,
    publisher: String,
    tag: Tag,
    commit: Option<String>,
    origin: Origin,
    identity: Sha256,
    asset: Option<Row>,
    bin: PathBuf,
    /// From version 5 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<crate::container::Image>,
    choices: Choices,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    #[serde(flatten)]
    pub record: Record,
    pub files: Files,
}

#[derive(Serialize, Deserialize)]
pub struct Files(BTreeMap<PathBuf, Entry>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    File {
        blake3: Blake3,
        size: u64,
        executable: bool,
    },
    /// Before version 3.
    OlderFile {
        sha256: Sha256,
        size: u64,
        executable: bool,
    },
    Link {
        target: PathBuf,
    },
}

#[derive(Serialize, Deserialize)]
struct Blake3(#[serde(with = "hex")] [u8; 32]);

impl From<domain::Record> for Record {
    fn from(record: domain::Record) -> Self {
        let domain::Build { id, publisher, tag, commit, origin, identity, asset, bin, image, choices } = record.build;
        let asset = asset.map(Row::from);
        let choices = Choices::from(choices);
        Self {
            build: Build { id, publisher, tag, commit, origin, identity, asset, bin, image, choices },
            facts: record.facts,
            plan: record.plan,
            proof: record.proof,
            wanted: record.wanted,
            choices: Some(record.choices.into()),
            watched: record.watched,
            fingerprint: record.fingerprint,
            failure_cause: record.failure.as_ref().map(|failure| failure.cause.clone()),
            failure: record.failure.map(|failure| failure.detail),
            lineup: record.lineup.map(|lineup| [lineup.discrete, lineup.integrated, lineup.others]),
            flaws: record.flaws,
            sound_cases: record.sound_cases,
            flaws_key: record.flaws_key,
            bad_days: record.bad_days,
            put_off: record.put_off.map(|put_off| (put_off.fingerprint, put_off.since, put_off.seconds)),
        }
    }
}

impl From<Record> for domain::Record {
    fn from(stored: Record) -> Self {
        let Build { id, publisher, tag, commit, origin, identity, asset, bin, image, choices } = stored.build;
        let asset = asset.map(Into::into);
        let choices = crate::domain::choices::Choices::from(choices);
        Self {
            choices: stored.choices.map_or_else(|| choices.clone(), Into::into),
            build: domain::Build { id, publisher, tag, commit, origin, identity, asset, bin, image, choices },
            facts: stored.facts,
            plan: stored.plan,
            proof: stored.proof,
            wanted: stored.wanted,
            watched: stored.watched,
            fingerprint: stored.fingerprint,
            failure: stored
                .failure
                .map(|detail| domain::BuildFailure { cause: stored.failure_cause.unwrap_or(Cause::UNKNOWN), detail }),
            lineup: stored.lineup.map(|[discrete, integrated, others]| Lineup { discrete, integrated, others }),
            flaws: stored.flaws,
            sound_cases: stored.sound_cases,
            flaws_key: stored.flaws_key,
            bad_days: stored.bad_days,
            put_off: stored.put_off.map(|(fingerprint, since, seconds)| domain::PutOff { fingerprint, since, seconds }),
        }
    }
}

impl From<Inventory> for Files {
    fn from(inventory: Inventory) -> Self {
        let entry = |content| match content {
            Content::File { hash: FileHash::Blake3(hash), size, executable } => {
                Entry::File { blake3: Blake3(hash.into()), size, executable }
            }
            Content::File { hash: FileHash::Sha256(sha256), size, executable } => {
                Entry::OlderFile { sha256, size, executable }
            }
            Content::Link { target } => Entry::Link { target },
        };
        Self(inventory.0.into_iter().map(|(name, content)| (name, entry(content))).collect())
    }
}

impl From<Files> for Inventory {
    fn from(stored: Files) -> Self {
        let content = |entry| match entry {
            Entry::File { blake3, size, executable } => {
                Content::File { hash: FileHash::Blake3(blake3.0.into()), size, executable }
            }
            Entry::OlderFile { sha256, size, executable } => {
                Content::File { hash: FileHash::Sha256(sha256), size, executable }
            }
            Entry::Link { target } => Content::Link { target },
        };
        Self(stored.0.into_iter().map(|(name, entry)| (name, content(entry))).collect())
    }
}
