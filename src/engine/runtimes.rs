//! Finds the wheels of AMD's ROCm that are on offer, and installs them as a managed runtime.

use crate::checks::{Check, Detail};
use crate::domain::candidate::Candidate;
use crate::domain::choices::Choices;
use crate::error::{Cause, Error, Problem, Result};
use crate::evaluate::{self, Downloader};
use crate::gfx::Gfx;
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog, Wheel, wheel};
use crate::select::runtime::by_preference;
use crate::store::{Runtime, Store, StoreLock, Written};
use crate::text;

pub struct Installer<'a> {
    pub store: &'a Store,
    pub lock: &'a StoreLock,
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
}

/// Returns the wheels whose hashes are known. With a lock file or a mirror, only its own wheels count.
pub fn on_offer(store: &Store, catalog: &Catalog, choices: &Choices) -> Result<Vec<Wheel>> {
    let mut wheels = match catalog.mirrored_wheels() {
        _ if choices.locked.is_some() => choices.locked_wheels.clone(),
        Some(mirrored) => mirrored?.to_vec(),
        None => wheel::pins().chain(store.first_uses()?).collect(),
    };
    wheels = wheels.into_iter().map(Wheel::or_pinned).collect();
    wheels.sort();
    wheels.dedup_by(|a, b| a.is(b));
    Ok(wheels)
}

/// Lists the missing wheels of each version that could serve `candidate`, with the best version first.
pub fn to_fetch(offered: &[Wheel], installed: &[Runtime], candidate: &Candidate, targets: &[Gfx]) -> Vec<Vec<Wheel>> {
    let built_for = candidate.asset().and_then(Asset::rocm_version);
    let mut sets = Vec::new();
    for version in by_preference(wheel::versions(offered, targets), built_for.as_ref()) {
        let mut missing = wheel::set(offered, &version, targets);
        missing.retain(|wheel| !installed.iter().flat_map(|runtime| &runtime.wheels).any(|own| own.is(wheel)));
        if !missing.is_empty() && !targets.is_empty() {
            sets.push(missing);
        }
    }
    sets
}

pub fn rehash(runtime: &Runtime) -> Result<Check> {
    let check = evaluate::rehash(&runtime.files, runtime.inventory.clone())?;
    Ok(Check {
        detail: Detail::OfRuntime { version: runtime.version.to_string(), detail: check.detail.into() },
        ..check
    })
}

impl Installer<'_> {
    /// Adds these wheels, which are all of one version, to that version's runtime. A damaged runtime is unpacked
    /// afresh.
    pub fn provide(&self, wanted: &[Wheel]) -> Result<Written> {
        let store = self.store;
        let Some(Wheel { version, .. }) = wanted.first() else { return Ok(Written::Same) };
        let present = store.runtimes()?.into_iter().find(|runtime| runtime.version == *version);
        let had = present.as_ref().map(|runtime| runtime.wheels.clone()).unwrap_or_default();
        let new = wanted.iter().filter(|wheel| !had.iter().any(|own| own.is(wheel))).cloned();
        let (base, kept, fetch): (_, _, Vec<_>) = match &present {
            Some(whole) if !rehash(whole)?.blocks() => {
                (whole.inventory.clone().map(|files| (&*whole.files, files)), had.clone(), new.collect())
            }
            _ => (None, Vec::new(), had.iter().cloned().chain(new).collect()),
        };
        if fetch.is_empty() {
            return Ok(Written::Same);
        }
        let size = wheel::size(&fetch).map_or("about 1 GiB".into(), text::size);
        let targets = text::list(fetch.iter().filter_map(Wheel::target));
        self.progress
            .step(&format!("fetching AMD's ROCm {version} for {targets}: {size}, and up to five times that unpacked"));
        let staging = self.lock.workspace.stage()?;
        let downloads = self.lock.workspace.downloads();
        let downloader = Downloader { catalog: self.catalog, progress: self.progress, downloads: &downloads };
        let (fetched, files) = evaluate::assemble(&downloader, &fetch, base, &staging)?;
        if !files.0.keys().any(|name| name.to_string_lossy().contains("libamdhip64.so")) {
            return Err(Error::failed(Cause::BAD_ARCHIVE, Problem::WheelsWithoutHip { version: version.to_string() }));
        }
        self.discard(&fetch);
        store.commit_runtime(self.lock, staging, [kept, fetched].concat(), files)?;
        Ok(Written::Changed)
    }

    pub fn discard(&self, wheels: &[Wheel]) {
        let downloads = self.lock.workspace.downloads();
        let downloader = Downloader { catalog: self.catalog, progress: self.progress, downloads: &downloads };
        for wheel in wheels {
            if let Ok(remote) = evaluate::RemoteFile::of_wheel(wheel, self.catalog) {
                downloader.discard(remote.key());
            }
        }
    }
}
