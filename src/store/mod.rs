//! Builds on disk. Each is an immutable folder, and `current` names the active one; docs/architecture.md has the layout.
//!
//! After a crash at any point, `current` is the old build or the new one, and both are whole.

mod atomic;
mod format;
mod launchers;
mod records;
mod removal;
mod state;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use atomic::{copy as copy_atomically, replace_with, write as write_atomically};
pub use launchers::OWN_NAME;
pub use records::Receipts;
pub use removal::Pruned;

use crate::archive::Inventory;
use crate::build::{Build, Record, Sound};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::folder::names;
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::progress::Progress;
use crate::publisher::Tag;
use crate::text;
use crate::workspace::{Staging, Workspace};

const LOCK: &str = "gfxup-store.lock";
const CURRENT: &str = "current";
/// Long enough to sit out another run's source build.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Store {
    home: PathBuf,
}

/// The right to change the store.
pub struct StoreLock {
    _file: File,
    pub workspace: Workspace,
}

impl Store {
    /// `GFXUP_HOME`, else the store that this binary lives in, else the default.
    pub fn locate() -> Result<Self> {
        let named = std::env::var_os("GFXUP_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let own = || Some(Self::around(&own_path().ok()?)?.home);
        let home = named.or_else(own).or_else(default_home);
        let home = resolve(
            &home.ok_or_else(|| Error::usage("there is no home folder to keep builds in").hint(Hint::SetHome))?,
        )?;
        if home.to_str().is_none_or(|text| text.contains([':', ';', '\n'])) {
            return Err(Error::usage(format!(
                "the loader cannot search `{}`, as it has a `:`, a `;` or bytes that are not text",
                home.display()
            ))
            .hint(Hint::SetHome));
        }
        Ok(Self { home })
    }

    /// The store in whose `bin` the program at `path` lies.
    pub fn around(path: &Path) -> Option<Self> {
        let home = path.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
        Some(Self { home: home.into() }).filter(Self::exists)
    }

    pub fn exists(&self) -> bool {
        self.home.join(LOCK).exists() || (self.home.join("builds").is_dir() && self.home.join(CURRENT).is_symlink())
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn bin(&self) -> PathBuf {
        self.home.join("bin")
    }

    pub fn files(&self, id: &str) -> PathBuf {
        self.folder(id).join("files")
    }

    /// The folder of a build's `llama-server` and its siblings.
    pub fn tools(&self, build: &Build) -> PathBuf {
        self.files(&build.id).join(&build.bin).components().collect()
    }

    /// Waits for any other run, then clears what a killed one left.
    pub fn lock(&self, progress: &dyn Progress) -> Result<StoreLock> {
        fs_err::create_dir_all(&self.home)?;
        let file =
            lock_file(&self.home.join(LOCK), LONGEST_WAIT, &|| progress.step("waiting for another gfxup to finish"))?;
        // A store that a later release has written to is not ours to change.
        self.state()?;
        for folder in ["bin", "builds", "records", "downloads", "staging"] {
            fs_err::create_dir_all(self.home.join(folder))?;
        }
        let lock = StoreLock { _file: file, workspace: Workspace::new(self.home.clone()) };
        self.sweep(&lock);
        Ok(lock)
    }

    pub fn active_id(&self) -> Option<String> {
        let target = self.home.join(CURRENT).read_link().ok()?;
        Some(target.file_name()?.to_str()?.to_owned())
    }

    pub fn active(&self) -> Result<Record> {
        self.record(&self.active_id().ok_or_else(|| self.not_installed())?)
    }

    pub fn active_if_any(&self) -> Result<Option<Record>> {
        self.active_id().map_or(Ok(None), |id| self.record_if_any(&id))
    }

    pub fn require_builds(&self) -> Result<()> {
        self.active_id().or(self.ids().pop()).map(drop).ok_or_else(|| self.not_installed())
    }

    pub fn not_installed(&self) -> Error {
        Error::failed(Cause::NOT_INSTALLED, format!("no build is installed in `{}`", self.home.display()))
            .hint(Hint::Install)
    }

    /// The active build first, then the others from the most recently active.
    pub fn ids(&self) -> Vec<String> {
        let (active, history) = (self.active_id(), self.state().map(|state| state.history).unwrap_or_default());
        let is_build =
            |id: &String| text::is_plain_name(id) && (self.receipt_path(id).exists() || self.record_path(id).exists());
        let mut ids: Vec<_> = names(&self.home.join("builds")).into_iter().filter(is_build).collect();
        ids.sort_by_key(|id| {
            (
                active.as_ref() != Some(id),
                history.iter().position(|known| known == id).unwrap_or(usize::MAX),
                std::cmp::Reverse(text::numbers(id)),
            )
        });
        ids
    }

    /// Those of `ids` whose records are not damaged.
    pub fn kept(&self) -> Result<Vec<Record>> {
        self.ids().iter().filter_map(|id| self.record_if_any(id).transpose()).collect()
    }

    /// A name for a new build that no other has.
    pub fn fresh_id(&self, _: &StoreLock, tag: &Tag, backend: Backend, identity: Sha256) -> String {
        let stem = format!("{tag}-{backend}-{}", identity.short());
        let mut ids = std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem}-{copy}")));
        ids.find(|id| !self.folder(id).exists()).unwrap_or_default()
    }

    /// Flushes a proven build to disk and moves it into place beside the others.
    pub fn commit(&self, _: &StoreLock, staging: Staging, files: Inventory, sound: &Sound) -> Result<()> {
        self.write_receipt(&staging.build(), sound.record().clone(), files)?;
        rustix::fs::syncfs(File::open(staging.build())?).map_err(io::Error::from)?;
        fs_err::rename(staging.build(), self.folder(&sound.record().build.id))?;
        Ok(atomic::sync_folder(&self.home.join("builds"))?)
    }

    /// Makes a kept build the active one, with the choices that it carries.
    pub fn activate(&self, lock: &StoreLock, sound: &Sound) -> Result<()> {
        let (record, id) = (sound.record(), &sound.record().build.id);
        self.write_record(record)?;
        self.install_launchers(lock, "/proc/self/exe".as_ref(), &record.facts.tools)?;
        self.change_state(lock, |state| {
            state.history.retain(|known| known != id);
            state.history.insert(0, id.clone());
        })?;
        if self.active_id().as_ref() != Some(id) {
            atomic::symlink(&Path::new("builds").join(id), &self.home.join(CURRENT))?;
        }
        self.change_state(lock, |state| state.choices = Some(record.choices.clone()))?;
        self.remove_launchers(lock, &record.facts.tools)
    }

    /// Marks a build as in use for as long as the file stays open. `None` if it has just been removed.
    pub fn hold(&self, id: &str) -> Option<File> {
        let folder = File::open(self.folder(id)).ok()?;
        // Where folders cannot be locked, `prune` still sees the process itself.
        let _ = folder.lock_shared();
        self.folder(id).exists().then_some(folder)
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.home.join("builds").join(id)
    }
}

/// The running binary's path, even if an update has since replaced it.
pub fn own_path() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|text| text.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

/// Locks a file that is never deleted, calling `announce` if that means waiting.
pub fn lock_file(path: &Path, patience: Duration, announce: &dyn Fn()) -> Result<File> {
    let file = fs_err::OpenOptions::new().append(true).create(true).open(path)?.into_parts().0;
    let (start, mut has_announced) = (Instant::now(), false);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => {
                return Err(
                    io::Error::new(error.kind(), format!("could not lock `{}`: {error}", path.display())).into()
                );
            }
            Err(TryLockError::WouldBlock) if start.elapsed() > patience => {
                return Err(Error::needs_user(
                    Cause::STORE_BUSY,
                    format!("another gfxup has held `{}` for too long", path.display()),
                )
                .hint(Hint::WaitForOtherRun));
            }
            Err(TryLockError::WouldBlock) if !std::mem::replace(&mut has_announced, true) => announce(),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}

fn xdg(variable: &str, fallback: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(fallback)))
}

fn default_home() -> Option<PathBuf> {
    Some(xdg("XDG_DATA_HOME", ".local/share")?.join("gfxup"))
}

/// The canonical form of a path that may not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = path
        .ancestors()
        .find_map(|existing| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?)));
    Ok(real.unwrap_or(path).components().collect())
}
