//! `rocm install` and `rocm remove`.

use semver::Version;

use crate::domain::choices::Choices;
use crate::engine::runtimes::{Installer, on_offer};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Gfx;
use crate::progress::Progress;
use crate::publisher::wheel;
use crate::store::{Store, Written};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unpinned {
    Refused,
    Allowed,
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
            let problem = Problem::UnpinnedWheel { wheel: stranger.name() };
            return Err(Error::unsupplied(Cause::NO_CHECKSUM, problem).hint(Hint::AllowUnpinned(version.clone())));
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
    let absent = || Error::usage(Problem::RocmNotInstalled { version: version.to_string() }).hint(Hint::ListRocm);
    let lock = store.exists().then(|| store.lock(progress)).ok_or_else(absent)??;
    let runtime = store.runtimes()?.into_iter().find(|runtime| runtime.version == *version).ok_or_else(absent)?;
    let problem = if let Some(active) = store.actives()?.into_iter().find(|active| runtime.serves(active)) {
        Problem::RocmNeededByBuild { version: version.to_string(), id: active.build.id }
    } else if store.is_runtime_running(version) {
        Problem::RocmNeededByProgram { version: version.to_string() }
    } else {
        return store.remove_runtime(&lock, version);
    };
    Err(Error::needs_user(Cause::STORE_BUSY, problem).hint(Hint::LeaveRocmFirst))
}
