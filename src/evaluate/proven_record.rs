//! The record of a build that has passed the checks.

use super::Proven;
use crate::domain::build::{Build, Record};
use crate::domain::choices::Choices;
use crate::domain::proof::Proof;
use crate::freshness;
use crate::host::{Host, Lineup};

/// The record of a build that has passed on the host as it is now.
pub struct ProvenRecord(Record);

impl ProvenRecord {
    /// Makes the record of a new build.
    pub fn first(build: Build, proven: &Proven, host: &Host) -> Self {
        let plan = proven.plan();
        let mut record = Record::new(build, plan.clone(), proven.facts().clone(), proven.proof());
        record.watched = proven.host_files().into();
        record.sound_cases = proven.cases().sound.clone();
        record.lineup = Some(match proven.proof() {
            Proof::Inference => host.topology.lineup(plan.backend, &plan.gpus),
            Proof::Start | Proof::Static => Lineup::default(),
        });
        // A record with no fingerprint makes the next launch finish the proof.
        let can_be_finished = record.proof < record.wanted && !host.topology.gpus.is_empty();
        if !can_be_finished {
            record.fingerprint = Some(freshness::fingerprint(&record, &host.topology, &host.root));
        }
        if let Some(flaws) = proven.flaws() {
            record.flaws = Some(flaws.to_vec());
            record.flaws_key = Some(freshness::flaws_key(&record, host, &plan.gpus));
        }
        Self(record)
    }

    /// Renews the record of a kept build that has passed again.
    pub fn again(record: &Record, proven: &Proven, host: &Host, choices: &Choices) -> Self {
        let build = Build { choices: choices.without_secrets(), ..record.build.clone() };
        let mut renewed = Record { build: record.build.clone(), ..Self::first(build, proven, host).0 };
        // Until they are measured again, the old flaws are the best guess.
        if renewed.flaws.is_none() && renewed.plan.label() == record.plan.label() {
            renewed.flaws.clone_from(&record.flaws);
            renewed.flaws_key = record.flaws_key;
        }
        if renewed.sound_cases.is_empty() && proven.cases().refused.is_empty() {
            renewed.sound_cases.clone_from(&record.sound_cases);
        }
        Self(renewed)
    }

    /// Reuses a build's last proof, if that passed and the host has not changed since.
    pub fn standing(record: &Record, host: &Host) -> Option<Self> {
        (record.failure.is_none() && freshness::is_current(record, &host.topology, &host.root))
            .then(|| Self(record.clone()))
    }

    pub fn record(&self) -> &Record {
        &self.0
    }
}
