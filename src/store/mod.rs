//! Builds on disk. Each is an immutable folder, and `current` names the active one; docs/architecture.md has the layout.
//!
//! After a crash at any point, `current` is the old build or the new one, and both are whole.

mod atomic;
mod backend_links;
pub mod config;
mod format;
mod history;
mod images;
mod launchers;
mod location;
mod locking;
mod migration;
mod models;
mod notes;
mod ownership;
mod package;
mod profiles;
mod records;
mod removal;
mod runtimes;
mod services;
mod state;
mod workloads;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, Mode, RenameFlags, renameat_with};

use crate::archive::Inventory;
use crate::checks::Check;
use crate::digest::Sha256;
use crate::domain::build::{Build, Record};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::Cleared;
use crate::evaluate::workspace::{Staging, Workspace};
use crate::evaluate::{self, BuildFiles, ProvenRecord};
use crate::folder::names;
use crate::freshness;
use crate::gfx::Backend;
use crate::label::Label;
use crate::process::Scratch;
use crate::progress::Progress;
use crate::publisher::Tag;
use crate::text;

pub use atomic::{Written, copy as copy_atomically, replace_with, write as write_atomically};
pub use launchers::OWN_NAME;
pub use location::own_path;
pub use locking::lock_file;
pub use models::Revision;
pub use package::{Manager, manager};
pub use records::Receipts;
pub use removal::Pruned;
pub use runtimes::Runtime;

const LOCK: &str = "gfxup-store.lock";
const CURRENT: &str = "current";
const STATE: &str = "state.json";
const WORKLOADS: &str = "gfxup-workloads.json";
const LEFT_BEHIND: &str = "gfxup-left-behind.json";
const MODELS: &str = "gfxup-models";
const NOTES: &str = "gfxup-notes";
const SERVICES: &str = "gfxup-services.json";
/// Lists the units that a run has stopped. The shipped units look for it after gfxup is killed with all its children.
const STOPPED: &str = "gfxup-stopped-service";
const CRASHES: &str = "gfxup-crashes";
const HISTORY: &str = "gfxup-history.jsonl";
const BISECTION: &str = "gfxup-bisect.json";
const PACKAGE: &str = "gfxup-package";
const PROFILES: &str = "profiles";
/// A named profile's share of `state.json`.
const PROFILE_STATE: &str = "gfxup-profile.json";
/// Long enough to sit out another run's source build.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Store {
    home: PathBuf,
    /// `None` is `default`.
    profile: Option<Label>,
}

/// The right to change the store.
pub struct StoreLock {
    _file: File,
    pub workspace: Workspace,
}

impl Store {
    pub fn at(home: PathBuf) -> Self {
        Self { home, profile: None }
    }

    pub fn exists(&self) -> bool {
        self.home.join(LOCK).exists() || self.active_id().is_some() || !self.ids().is_empty()
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn bin(&self) -> PathBuf {
        self.home.join("bin")
    }

    /// The folder whose launchers start this profile's build.
    pub fn launchers(&self) -> PathBuf {
        self.profile_dir().join("bin")
    }

    pub fn files(&self, id: &str) -> PathBuf {
        self.folder(id).join("files")
    }

    pub fn build_files(&self, record: &Record) -> Result<BuildFiles> {
        BuildFiles::of(&record.build, &self.files(&record.build.id))
    }

    /// The `checksum` check, which says whether a build is still what was installed.
    pub fn check_files(&self, id: &str) -> Result<Check> {
        match self.image_of(id) {
            Some(image) => evaluate::image::check_presence(&image),
            None => evaluate::rehash(&self.files(id), self.inventory(id)?),
        }
    }

    /// The folder of a build's `llama-server` and its siblings.
    pub fn tools(&self, build: &Build) -> PathBuf {
        self.files(&build.id).join(&build.bin).components().collect()
    }

    /// The id of the build that a program belongs to.
    pub fn build_of(&self, program: &Path) -> Option<String> {
        Some(program.strip_prefix(self.home.join("builds")).ok()?.iter().next()?.to_str()?.into())
    }

    /// Whether a run is under way.
    pub fn is_locked(&self) -> bool {
        File::open(self.home.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Waits for any other run, then clears what a killed one left.
    pub fn lock(&self, progress: &dyn Progress) -> Result<StoreLock> {
        self.lock_within(LONGEST_WAIT, progress)
    }

    pub fn lock_within(&self, patience: Duration, progress: &dyn Progress) -> Result<StoreLock> {
        self.require_own_names()?;
        fs_err::create_dir_all(&self.home)?;
        rustix::process::umask(Mode::from_raw_mode(self.umask()));
        let file =
            lock_file(&self.home.join(LOCK), patience, &|| progress.step("waiting for another gfxup to finish"))?;
        // A store that a later release has written to is not ours to change.
        self.state()?;
        for folder in ["bin", "builds", "records", "downloads", "staging"] {
            fs_err::create_dir_all(self.home.join(folder))?;
        }
        if self.has_profile() {
            ["bin", "records"].iter().try_for_each(|folder| fs_err::create_dir_all(self.profile_dir().join(folder)))?;
        }
        let lock = StoreLock { _file: file, workspace: Workspace::new(self.home.clone()) };
        self.sweep(&lock);
        self.migrate(&lock)?;
        Ok(lock)
    }

    pub fn active_id(&self) -> Option<String> {
        let current = self.profile_dir().join(CURRENT);
        let Ok(target) = current.read_link() else { return self.id_of_copy(&current) };
        let name = target
            .file_name()?
            .to_str()
            .filter(|name| ownership::is_id(name) && target.parent().is_some_and(|builds| builds.ends_with("builds")));
        name.map(str::to_owned)
    }

    pub fn is_active(&self, id: &str) -> bool {
        self.active_id().as_deref() == Some(id)
    }

    /// Whether `current` is a copy of the active build, as `cp -L` leaves it, and no longer a link.
    pub fn was_dereferenced(&self) -> bool {
        !self.profile_dir().join(CURRENT).is_symlink() && self.active_id().is_some()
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
        let failed = |problem: Problem| Error::failed(Cause::NOT_INSTALLED, problem);
        match &self.profile {
            None => failed(Problem::NothingInstalled { store: self.home.clone() }).hint(Hint::Install),
            Some(name) if self.has_profile() => {
                failed(Problem::EmptyProfile { name: name.to_string() }).hint(Hint::InstallInto(name.to_string()))
            }
            Some(name) => failed(Problem::NoProfile { name: name.to_string() })
                .hint(Hint::ListProfiles)
                .hint(Hint::InstallInto(name.to_string())),
        }
    }

    /// The builds that this profile keeps: the active one, then the others from the most recently active.
    pub fn ids(&self) -> Vec<String> {
        let active = self.active_id();
        let history = self.own_state().map(|state| state.history).unwrap_or_default();
        let noted = names(&self.profile_dir().join("records"))
            .into_iter()
            .filter_map(|name| Some(name.strip_suffix(".json")?.to_owned()));
        let mut ids: Vec<_> = noted.chain(history.clone()).chain(active.clone()).collect();
        if self.is_sole_profile() {
            ids.extend(names(&self.home.join("builds")));
        }
        ids.retain(|id| {
            ownership::is_id(id)
                && self.folder(id).exists()
                && (self.receipt_path(id).exists() || self.record_path(id).exists())
        });
        ids.sort_by_cached_key(|id| {
            (
                active.as_ref() != Some(id),
                history.iter().position(|known| known == id).unwrap_or(usize::MAX),
                std::cmp::Reverse(text::numbers(id)),
                id.clone(),
            )
        });
        ids.dedup();
        ids
    }

    /// When it was installed.
    pub fn date(&self, id: &str) -> Option<std::time::SystemTime> {
        self.receipt_path(id).metadata().ok()?.modified().ok()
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
    pub fn commit(
        &self,
        lock: &StoreLock,
        staging: Staging,
        files: Inventory,
        proven_record: &ProvenRecord,
    ) -> Result<()> {
        self.claim(lock, proven_record.record())?;
        self.write_receipt(&staging.build(), proven_record.record().clone(), files)?;
        rustix::fs::syncfs(File::open(staging.build())?).map_err(io::Error::from)?;
        fs_err::rename(staging.build(), self.folder(&proven_record.record().build.id))?;
        Ok(atomic::sync_folder(&self.home.join("builds"))?)
    }

    /// Makes a kept build the active one, with the choices that it carries.
    pub fn activate(&self, lock: &StoreLock, cleared: &Cleared) -> Result<()> {
        let record = cleared.record();
        let id = &cleared.record().build.id;
        self.claim(lock, record)?;
        self.copy_own_launchers(lock, &record.facts.tools)?;
        self.change_state(lock, |state| {
            state.history.retain(|known| known != id);
            state.history.insert(0, id.clone());
        })?;
        let mut workloads = self.workloads()?;
        cleared.clearance().stage(record.key(), self.active_if_any()?.map(|active| active.key()), &mut workloads);
        self.write_workloads(lock, workloads.clone())?;
        for workload in &mut workloads {
            workload.settle(Some(record.key()));
        }
        self.list_left_behind(&workloads, Some(record.key()))?;
        // The tag moves first, so that an engine that is out of reach leaves the old build active.
        self.move_tag(record)?;
        self.point_at(id)?;
        workloads.retain(|workload| !cleared.clearance().gives_up(workload));
        let keys = freshness::workload_keys(&self.label(), &workloads);
        self.write_workloads(lock, workloads)?;
        self.change_state(lock, |state| {
            state.choices = Some(record.choices.clone());
            state.clear_build(record.key(), &keys);
        })?;
        self.link_backend(record)?;
        self.remove_launchers(lock)
    }

    /// Marks a build as in use for as long as the file stays open. `None` if it has just been removed.
    pub fn hold(&self, id: &str) -> Option<File> {
        let folder = File::open(self.folder(id)).ok()?;
        // Where folders cannot be locked, `prune` still sees the process itself.
        let _ = folder.lock_shared();
        self.folder(id).exists().then_some(folder)
    }

    fn point_at(&self, id: &str) -> Result<()> {
        let builds = if self.is_default() { "builds" } else { "../../builds" };
        let current = self.profile_dir().join(CURRENT);
        let target = Path::new(builds).join(id);
        if self.was_dereferenced() {
            // A link cannot be renamed over a folder, but the two can trade places.
            let bin = Scratch::inside(&self.home.join("staging"))?;
            let link = bin.path().join(CURRENT);
            fs_err::os::unix::fs::symlink(&target, &link)?;
            if renameat_with(CWD, &link, CWD, &current, RenameFlags::EXCHANGE).is_err() {
                fs_err::rename(&current, bin.path().join("copy"))?;
            }
        }
        if current.read_link().ok().as_ref() != Some(&target) {
            atomic::symlink(&target, &current)?;
        }
        Ok(())
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.home.join("builds").join(id)
    }
}
