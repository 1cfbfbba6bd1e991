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
pub use removal::{KEPT_BY_DEFAULT, Pruned};

use crate::archive::Inventory;
use crate::build::{Build, Record};
use crate::cause::Cause;
use crate::checks::{self, Proven};
use crate::choices::Choices;
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::process::{self, Scratch};
use crate::progress::Progress;
use crate::text;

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
}

/// A build being unpacked or proven, on the store's own file system. It is removed unless committed.
pub struct Staging(Scratch);

impl Staging {
    pub fn files(&self) -> PathBuf {
        self.0.path().join("build/files")
    }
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

    pub fn downloads(&self) -> PathBuf {
        self.home.join("downloads")
    }

    /// Where a source build is compiled, and resumed.
    pub fn workshop(&self) -> PathBuf {
        self.home.join("source")
    }

    pub fn build_log(&self) -> PathBuf {
        self.home.join("gfxup-build.log")
    }

    pub fn conda_cache(&self) -> PathBuf {
        self.home.join("conda-cache")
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
        let lock = StoreLock { _file: file };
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

    /// Those of `ids` whose records can be read.
    pub fn kept(&self) -> Vec<Record> {
        self.ids().iter().filter_map(|id| self.record(id).ok()).collect()
    }

    pub fn stage(&self, _: &StoreLock) -> Result<Staging> {
        if process::is_noexec(&self.home) {
            return Err(checks::noexec(&self.home));
        }
        let staging = Staging(Scratch::inside(&self.home.join("staging"))?);
        fs_err::create_dir_all(staging.files())?;
        Ok(staging)
    }

    /// Flushes a proven build to disk and moves it into place beside the others. Returns its id.
    pub fn commit(
        &self,
        _: &StoreLock,
        staging: Staging,
        mut build: Build,
        files: Inventory,
        proven: &Proven,
        host: &Host,
    ) -> Result<String> {
        assert!(proven.root().starts_with(staging.files()), "the proof is of another build");
        let stem = format!("{}-{}-{}", build.tag, proven.plan().backend, build.identity.short());
        let mut ids = std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem}-{copy}")));
        build.id = ids.find(|id| !self.folder(id).exists()).unwrap_or_default();
        let (id, staged) = (build.id.clone(), staging.0.path().join("build"));
        self.write_receipt(&staged, Record::new(build, proven, &host.topology, &host.root), files)?;
        rustix::fs::syncfs(File::open(&staged)?).map_err(io::Error::from)?;
        fs_err::rename(&staged, self.folder(&id))?;
        atomic::sync_folder(&self.home.join("builds"))?;
        Ok(id)
    }

    /// Makes a build that has just been proven the active one. Returns whether anything had to change.
    pub fn activate(
        &self,
        lock: &StoreLock,
        id: &str,
        proven: &Proven,
        host: &Host,
        choices: &Choices,
    ) -> Result<bool> {
        let before = self.record(id)?;
        let reproven = before.reproven(proven, &host.topology, &host.root, choices.proof);
        let record = Record { choices: Some(choices.without_secrets()), ..reproven };
        self.write_record(&record)?;
        self.change_state(lock, |state| state.choices.clone_from(&record.choices))?;
        Ok(self.switch(lock, &record)? || record.plan != before.plan || record.proof != before.proof)
    }

    /// Makes a kept build active. Only a proven build has a record.
    pub fn switch(&self, lock: &StoreLock, record: &Record) -> Result<bool> {
        let id = &record.build.id;
        let is_new = self.active_id().as_ref() != Some(id);
        let mended = self.write_launchers(lock, &record.facts.tools)?;
        self.change_state(lock, |state| {
            state.history.retain(|known| known != id);
            state.history.insert(0, id.clone());
        })?;
        if is_new {
            atomic::symlink(&Path::new("builds").join(id), &self.home.join(CURRENT))?;
        }
        self.remove_launchers(lock, &record.facts.tools)?;
        Ok(is_new || mended)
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

fn names(folder: &Path) -> Vec<String> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
