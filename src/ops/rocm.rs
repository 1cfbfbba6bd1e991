//! `rocm install` and `rocm remove`, and what the ladder shares with them.

use semver::Version;

use crate::candidate::Candidate;
use crate::cause::Cause;
use crate::checks::Check;
use crate::choices::Choices;
use crate::error::{Error, Result};
use crate::evaluate::{self, Acquirer};
use crate::gfx::Gfx;
use crate::hint::Hint;
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog, Wheel, wheel};
use crate::select::runtime::by_preference;
use crate::store::{Runtime, Store, StoreLock, Written};
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unpinned {
    Refused,
    Allowed,
}

pub struct Installer<'a> {
    pub store: &'a Store,
    pub lock: &'a StoreLock,
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
}

pub fn install(installer: &Installer, version: &Version, targets: &[Gfx], unpinned: Unpinned) -> Result<Written> {
    let Installer { store, catalog, .. } = *installer;
    let present =
        store.runtimes()?.into_iter().filter(|runtime| runtime.version == *version).flat_map(|runtime| runtime.wheels);
    let known: Vec<_> = present.chain(on_offer(store, catalog, &Choices::default())?).collect();
    let wheels = wheel::set(&known, version, targets);
    if let Some(stranger) = wheels.iter().find(|wheel| wheel.sha256.is_none()) {
        catalog.mirror().map(|_| catalog.locate_wheel(stranger)).transpose()?;
        if unpinned == Unpinned::Refused {
            let message = format!("AMD publishes no hashes, and gfxup has no pin for `{}`", stranger.name());
            return Err(Error::unsupplied(Cause::NO_CHECKSUM, message).hint(Hint::AllowUnpinned(version.clone())));
        }
    }
    let outcome = installer.provide(&wheels);
    if !outcome.as_ref().is_err_and(|error| error.cause == Cause::NETWORK) {
        installer.discard(&wheels);
    }
    outcome
}

/// No profile's active build loses its runtime.
pub fn remove(store: &Store, version: &Version, progress: &dyn Progress) -> Result<()> {
    let absent = || Error::usage(format!("ROCm {version} is not installed in this store")).hint(Hint::ListRocm);
    let lock = store.exists().then(|| store.lock(progress)).ok_or_else(absent)??;
    let runtime = store.runtimes()?.into_iter().find(|runtime| runtime.version == *version).ok_or_else(absent)?;
    let user = store
        .actives()?
        .into_iter()
        .find(|active| runtime.serves(active))
        .map(|active| format!("build {}", active.build.id));
    if let Some(user) = user.or_else(|| store.is_runtime_running(version).then(|| "a running program".into())) {
        return Err(
            Error::needs_user(Cause::STORE_BUSY, format!("{user} needs ROCm {version}")).hint(Hint::LeaveRocmFirst)
        );
    }
    store.remove_runtime(&lock, version)
}

/// The wheels whose hashes are known. With a lock file or a mirror, only its own.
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

/// For each version that could serve `candidate` and is not here whole, the wheels that are missing. Best first.
pub fn to_fetch(offered: &[Wheel], installed: &[Runtime], candidate: &Candidate, targets: &[Gfx]) -> Vec<Vec<Wheel>> {
    let built = candidate.asset().and_then(Asset::rocm_version);
    let is_here = |wheel: &Wheel| installed.iter().flat_map(|runtime| &runtime.wheels).any(|own| own.is(wheel));
    let versions = by_preference(wheel::versions(offered, targets), built.as_ref());
    let sets = versions.iter().map(|version| wheel::set(offered, version, targets));
    let missing = sets.map(|set| set.into_iter().filter(|wheel| !is_here(wheel)).collect::<Vec<_>>());
    missing.filter(|missing| !missing.is_empty() && !targets.is_empty()).collect()
}

pub fn rehash(runtime: &Runtime) -> Result<Check> {
    let check = evaluate::rehash(&runtime.files, runtime.inventory.clone())?;
    Ok(Check { detail: format!("ROCm {}: {}", runtime.version, check.detail), ..check })
}

impl Installer<'_> {
    /// Makes these wheels of one version part of a whole runtime. A damaged one is unpacked afresh.
    pub fn provide(&self, wanted: &[Wheel]) -> Result<Written> {
        let (store, Some(version)) = (self.store, wanted.first().map(|wheel| &wheel.version)) else {
            return Ok(Written::Same);
        };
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
        let (staging, downloads) = (self.lock.workspace.stage()?, self.lock.workspace.downloads());
        let acquirer = Acquirer { catalog: self.catalog, progress: self.progress, downloads: &downloads };
        let (fetched, files) = evaluate::assemble(&acquirer, &fetch, base, &staging)?;
        if !files.0.keys().any(|name| name.to_string_lossy().contains("libamdhip64.so")) {
            return Err(Error::failed(Cause::BAD_ARCHIVE, format!("the wheels of ROCm {version} hold no HIP runtime")));
        }
        self.discard(&fetch);
        store.commit_runtime(self.lock, staging, [kept, fetched].concat(), files)?;
        Ok(Written::Changed)
    }

    fn discard(&self, wheels: &[Wheel]) {
        let downloads = self.lock.workspace.downloads();
        let acquirer = Acquirer { catalog: self.catalog, progress: self.progress, downloads: &downloads };
        let parcels = wheels.iter().filter_map(|wheel| evaluate::Parcel::of_wheel(wheel, self.catalog).ok());
        parcels.for_each(|parcel| acquirer.discard(parcel.key()));
    }
}
