//! The record of a build that has passed the checks.

use super::Proven;
use crate::domain::build::{Build, Record};
use crate::domain::choices::Choices;
use crate::domain::proof::Proof;
use crate::host::Host;

/// The record of a build that has passed on the host as it is now.
pub struct ProvenRecord(Record);

impl ProvenRecord {
    pub fn first(build: Build, proven: &Proven, host: &Host) -> Self {
        let (topology, plan) = (&host.topology, proven.plan());
        let lineup = (proven.proof() == Proof::Inference).then(|| topology.lineup(plan.backend, &plan.gpus));
        let record = Record {
            watched: proven.host_files().into(),
            lineup: Some(lineup.unwrap_or_default()),
            ..Record::new(build, plan.clone(), proven.facts().clone(), proven.proof())
        };
        let can_be_finished = record.proof < record.wanted && !topology.gpus.is_empty();
        let fingerprint = (!can_be_finished).then(|| record.fingerprint_of(topology, &host.root));
        let flaws = proven.flaws().map(<[_]>::to_vec);
        Self(Record {
            fingerprint,
            flaws_key: flaws.as_ref().map(|_| record.key_for_flaws(host, &plan.gpus)),
            flaws,
            sound_cases: proven.cases().sound.clone(),
            ..record
        })
    }

    pub fn again(record: &Record, proven: &Proven, host: &Host, choices: &Choices) -> Self {
        let build = Build { choices: choices.without_secrets(), ..record.build.clone() };
        let mut renewed = Record { build: record.build.clone(), ..Self::first(build, proven, host).0 };
        // Until they are measured again, the old flaws are the best guess.
        if renewed.flaws.is_none() && renewed.plan.label() == record.plan.label() {
            (renewed.flaws, renewed.flaws_key) = (record.flaws.clone(), record.flaws_key);
        }
        if renewed.sound_cases.is_empty() && proven.cases().refused.is_empty() {
            renewed.sound_cases.clone_from(&record.sound_cases);
        }
        Self(renewed)
    }

    /// By its last proof, if that passed and the host has not changed since.
    pub fn standing(record: &Record, host: &Host) -> Option<Self> {
        (record.failure.is_none() && record.is_current(&host.topology, &host.root)).then(|| Self(record.clone()))
    }

    pub fn record(&self) -> &Record {
        &self.0
    }
}
