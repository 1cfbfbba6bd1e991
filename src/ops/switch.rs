//! `use` and `rollback`: back to a kept build, offline, with the choices that it was installed with.

use crate::build::{self, Failure, Record, Sound};
use crate::cause::Cause;
use crate::checks::{Depth, Goal, Layout};
use crate::error::{Error, Result};
use crate::evaluate::{self, Role, Verdict, Witness};
use crate::hint::Hint;
use crate::host::Host;
use crate::progress::Progress;
use crate::state::SteppedBack;
use crate::store::Store;

pub struct Switched {
    pub record: Record,
    pub changed: bool,
}

pub fn switch(
    store: &Store,
    choose: impl FnOnce(&Store) -> Result<Record>,
    progress: &dyn Progress,
) -> Result<Switched> {
    if store.claims().is_empty() || !store.has_profile() {
        store.require_builds()?;
    }
    let (lock, host) = (store.lock(progress)?, store.host()?);
    let record = choose(store)?;
    store.mend_receipt(&lock, &record.build.id)?;
    require_whole(store, &record, &host)?;
    let sound = Sound::standing(&record, &host).map_or_else(|| prove(store, &record, &host, progress), Ok)?;
    let changed = !store.is_active(&record.build.id) || !store.broken_launchers(&record.facts.tools)?.is_empty();
    if let Some(Record { build, plan, .. }) = store.active_if_any()?.filter(|left| left.build.id != record.build.id) {
        let to = Some(record.plan.backend);
        let left =
            SteppedBack { backend: plan.backend, publisher: build.publisher, tag: build.tag, commit: build.commit, to };
        store.change_state(&lock, |state| state.stepped_back = Some(left))?;
    }
    store.activate(&lock, &sound)?;
    Ok(Switched { record: sound.record().clone(), changed })
}

fn require_whole(store: &Store, record: &Record, host: &Host) -> Result<()> {
    let id = &record.build.id;
    let checksum = evaluate::rehash(&store.files(id), store.inventory(id)?)?;
    let Some(cause) = checksum.cause else { return Ok(()) };
    store.write_record(&record.failed(
        Failure { cause: cause.clone(), detail: format!("its files are damaged: {}", checksum.detail) },
        host,
    ))?;
    Err(Error::failed(cause, format!("build {id} is damaged: {}", checksum.detail))
        .hint(Hint::InstallTag(record.build.tag.to_string())))
}

fn prove(store: &Store, record: &Record, host: &Host, progress: &dyn Progress) -> Result<Sound> {
    let (id, active) = (&record.build.id, store.active_if_any()?);
    progress.step(&format!("proving build {id} on the host as it is now"));
    let role = match &active {
        Some(active) if active.build.id == *id => Role::Active(record),
        _ => Role::Candidate(Witness::of(active.as_ref(), host, |id| store.files(id))),
    };
    match (
        evaluate::judge(
            &Layout::inside(&store.files(id))?,
            &Goal { depth: Depth::Probe, ..record.goal(host) },
            role,
            progress,
        )?
        .verdict,
        evaluate::absence(record, host),
    ) {
        (Verdict::Passed(proven), _) => Ok(Sound::again(record, &proven, host, &record.choices)),
        (_, Some(absence)) => Err(absence),
        (Verdict::Undecided(obstacle), None) => {
            if obstacle.is_bad_day {
                store.write_record(&record.after_bad_day(build::today()))?;
            }
            Err(Error {
                message: format!("build {id} could not be proven: {}", obstacle.error.message),
                ..obstacle.error
            })
        }
        (Verdict::Rejected(grounds), None) => {
            if grounds.is_about_the_build() {
                store.write_record(&record.failed(grounds.failure(), host))?;
            }
            Err(Error::failed(Cause::UNPROVEN, format!("build {id} does not pass on this host: {}", grounds.detail))
                .hint(Hint::Doctor))
        }
    }
}
