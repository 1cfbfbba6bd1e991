//! Moves a build that has passed into the store, and switches to it.

use super::checker::Checked;
use super::context::Site;
use super::effects::Passed;
use super::gpu_access::GpuAccess;
use crate::checks::provenance::Provenance;
use crate::domain::build::{Build, Origin, Record};
use crate::domain::candidate::Candidate;
use crate::domain::event::{Event, Repair};
use crate::error::Result;
use crate::evaluate::gate::{Clearance, Cleared, Machine};
use crate::evaluate::{Proven, ProvenRecord, StagedBuild};
use crate::publisher::Tag;

pub fn activate(site: &Site, access: &GpuAccess, passed: Passed<Checked>, clearance: Clearance) -> Result<Record> {
    let (store, Passed { candidate, build: Checked { proven, staged, .. }, .. }) = (site.context.store, passed);
    let before = store.active_if_any()?;
    let had = before.iter().flat_map(|before| before.facts.features.iter().chain(&before.facts.tools));
    let lost: Vec<_> = had.filter(|name| !proven.facts().provides(name)).cloned().collect();
    if !lost.is_empty() {
        access.tell(Event::LostFeatures { names: lost });
    }
    let is_same = candidate.record().is_some_and(|record| store.is_active(&record.build.id));
    let is_new =
        !is_same || before.as_ref().is_none_or(|before| before.plan != *proven.plan() || before.failure.is_some());
    if is_new {
        access.stop(&access.manager.serving(store))?;
    }
    let proven = match (candidate.record(), staged) {
        (Some(record), _) => ProvenRecord::again(record, &proven, &site.host, &site.choices),
        (None, None) => unreachable!("a build is kept or staged"),
        (None, Some(staged)) => commit(site, &candidate, &proven, *staged)?,
    };
    let (record, broken) = (proven.record().clone(), store.broken_launchers(&proven.record().facts.tools)?);
    if is_new {
        access.manager.note_switch(store, &record, true)?;
    }
    store.activate(&site.lock, &Cleared::new(proven, clearance))?;
    if is_same && !broken.is_empty() {
        access.tell(Event::Repair(Repair::LaunchersRestored { tools: broken }));
    }
    if !is_same || before.as_ref().is_none_or(|before| (&before.plan, before.proof) != (&record.plan, record.proof)) {
        access.tell(Event::Switched { from: before.map(|before| before.build.id), to: record.build.id.clone() });
    }
    if candidate.record().is_none() && candidate.origin() == Origin::Source {
        site.lock.workspace.clear_build_folders(None);
    }
    Ok(record)
}

fn commit(site: &Site, candidate: &Candidate, proven: &Proven, staged: StagedBuild) -> Result<ProvenRecord> {
    let (store, noted, facts) = (site.context.store, staged.files.layout().and_then(Provenance::read), proven.facts());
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
