//! Moves a build that has passed into the store, and switches to it.

use super::checker::Checked;
use super::context::Site;
use super::effects::Passed;
use super::gpu_access::GpuAccess;
use crate::checks::provenance::Provenance;
use crate::domain::build::{Build, Origin, Record};
use crate::domain::candidate::Candidate;
use crate::domain::event::{Event, Repair};
use crate::domain::facts::Facts;
use crate::error::Result;
use crate::evaluate::gate::{Clearance, Cleared, Machine};
use crate::evaluate::{Proven, ProvenRecord, StagedBuild};
use crate::publisher::Tag;

pub fn activate(site: &Site, access: &GpuAccess, passed: Passed<Checked>, clearance: Clearance) -> Result<Record> {
    let store = site.context.store;
    let candidate = passed.candidate;
    let Checked { proven, staged, .. } = passed.build;
    let before = store.active_if_any()?;
    if let Some(before) = &before {
        tell_lost_features(access, &before.facts, proven.facts());
    }
    let is_same_build = candidate.record().is_some_and(|record| store.is_active(&record.build.id));
    let runs_as_before = is_same_build
        && before.as_ref().is_some_and(|before| before.plan == *proven.plan() && before.failure.is_none());
    if !runs_as_before {
        access.stop(&access.manager.serving(store))?;
    }

    let proven = match (candidate.record(), staged) {
        (Some(record), _) => ProvenRecord::again(record, &proven, &site.host, &site.choices),
        (None, Some(staged)) => commit(site, &candidate, &proven, *staged)?,
        (None, None) => unreachable!("a build is kept or staged"),
    };
    let record = proven.record().clone();
    let broken_launchers = store.broken_launchers(&record.facts.tools)?;
    if !runs_as_before {
        access.manager.note_switch(store, &record, true)?;
    }
    store.activate(&site.lock, &Cleared::new(proven, clearance))?;

    if is_same_build && !broken_launchers.is_empty() {
        access.tell(Event::Repair(Repair::LaunchersRestored { tools: broken_launchers }));
    }
    let is_proven_as_before =
        before.as_ref().is_some_and(|before| before.plan == record.plan && before.proof == record.proof);
    if !is_same_build || !is_proven_as_before {
        access.tell(Event::Switched { from: before.map(|before| before.build.id), to: record.build.id.clone() });
    }
    if candidate.record().is_none() && candidate.origin() == Origin::Source {
        site.lock.workspace.clear_build_folders(None);
    }
    Ok(record)
}

fn tell_lost_features(access: &GpuAccess, before: &Facts, now: &Facts) {
    let names: Vec<_> =
        before.features.iter().chain(&before.tools).filter(|name| !now.provides(name)).cloned().collect();
    if !names.is_empty() {
        access.tell(Event::LostFeatures { names });
    }
}

fn commit(site: &Site, candidate: &Candidate, proven: &Proven, staged: StagedBuild) -> Result<ProvenRecord> {
    let store = site.context.store;
    let facts = proven.facts();
    let noted = staged.files.layout().and_then(Provenance::read);
    let tag = candidate.tag.clone().or_else(|| noted.as_ref()?.tag.clone()).unwrap_or(Tag::of_build(facts.number));
    let identity = candidate.known_identity();
    let build = Build {
        id: store.fresh_id(&site.lock, &tag, candidate.backend, identity),
        commit: candidate.commit.clone().or_else(|| noted?.commit).or(facts.commit.clone()),
        publisher: candidate.publisher.clone(),
        origin: candidate.origin(),
        asset: candidate.asset().cloned(),
        bin: staged.files.bin(),
        image: staged.files.image().cloned(),
        choices: site.choices.without_secrets(),
        tag,
        identity,
    };
    let proven = ProvenRecord::first(build, proven, &site.host);
    store.commit(&site.lock, staged.staging, staged.inventory, &proven)?;
    Ok(proven)
}
