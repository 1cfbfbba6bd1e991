//! A profile's workloads, and what a bisection has learnt so far.

use std::cell::LazyCell;

use super::format::{self, Bisection, Workloads, each};
use super::{BISECTION, LEFT_BEHIND, Store, StoreLock, WORKLOADS};
use crate::clock;
use crate::digest::Sha256;
use crate::domain::bisection::Graded;
use crate::domain::build::{BuildKey, Record};
use crate::domain::verdict::WorkloadKeys;
use crate::domain::workload::Workload;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::delete;
use crate::freshness;
use crate::host::{Place, Whereabouts};
use crate::learning::{self, Surroundings};
use crate::llama::Line;
use crate::process::running::Running;

impl Store {
    /// The typed workloads and the learnt ones, from the last used.
    pub fn workloads(&self) -> Result<Vec<Workload>> {
        let (mut stored, ignored) = self.stored_workloads()?;
        if !self.is_learning() {
            stored.retain(|workload| workload.learnt.is_none() || workload.router().is_some());
        }
        let running = LazyCell::new(|| self.served_now());
        let around = Surroundings {
            now: clock::seconds_now(),
            ignored: &ignored,
            // Whatever changes a build reads this file for itself, and fails if it is damaged.
            services: &self.services().unwrap_or_default(),
            is_running: &|served| running.contains(&served),
            whereabouts: &whereabouts,
        };
        Ok(learning::learn(stored, if self.is_learning() { self.notes() } else { Vec::new() }, &around))
    }

    /// What was learnt stays while learning is off.
    pub fn write_workloads(&self, lock: &StoreLock, mut workloads: Vec<Workload>) -> Result<()> {
        let (stored, ignored) = self.stored_workloads()?;
        let is_hidden = |old: &Workload| old.learnt.is_some() && workloads.iter().all(|new| new.name != old.name);
        let hidden: Vec<_> = stored.into_iter().filter(|old| is_hidden(old) && !self.is_learning()).collect();
        workloads.extend(hidden);
        self.write_list(lock, workloads, ignored)
    }

    /// Changes the list of what is not to be learnt.
    pub fn change_ignored(&self, lock: &StoreLock, change: impl FnOnce(&mut Vec<Sha256>)) -> Result<()> {
        let (stored, mut ignored) = self.stored_workloads()?;
        change(&mut ignored);
        self.write_list(lock, stored, ignored)
    }

    /// The build that the launcher is to start for this model, if the model was left on an older one.
    pub fn older_build_for(&self, served: Sha256) -> Option<String> {
        let left: Vec<(Sha256, String)> = format::read(&self.profile_dir().join(LEFT_BEHIND)).ok()??;
        left.into_iter().find(|(model, _)| *model == served).map(|(_, id)| id)
    }

    /// What this profile's verdicts can be filed under now.
    pub fn workload_keys(&self) -> WorkloadKeys {
        freshness::workload_keys(&self.label(), &self.workloads().unwrap_or_default())
    }

    /// A launcher has no time to read the workloads, so it gets a short list of its own.
    pub(super) fn list_left_behind(&self, workloads: &[Workload], active: Option<BuildKey>) -> Result<()> {
        let kept = self.kept()?;
        let entry = |workload: &Workload| {
            let build = workload.stays_on(active?)?;
            Some((learning::served_by(workload)?, kept.iter().find(|record| record.key() == build)?.build.id.clone()))
        };
        let left: Vec<_> = workloads.iter().filter_map(entry).collect();
        let path = self.profile_dir().join(LEFT_BEHIND);
        if left.is_empty() {
            delete(&path);
            return Ok(());
        }
        self.write(&path, &left)
    }

    /// A damaged list is an error, as going on without it would leave the user's work unguarded.
    pub(super) fn workloads_file(&self) -> Result<Workloads> {
        let path = self.profile_dir().join(WORKLOADS);
        let damaged = || {
            Error::needs_user(Cause::DAMAGED_RECEIPT, Problem::DamagedFile { path: path.clone() })
                .hint(Hint::AddWorkloadsAgain)
        };
        if !fs_err::exists(&path)? && !path.is_symlink() {
            return Ok(Workloads::default());
        }
        format::read(&path)?.ok_or_else(damaged)
    }

    fn stored_workloads(&self) -> Result<(Vec<Workload>, Vec<Sha256>)> {
        let stored = self.workloads_file()?;
        if stored.workloads.is_empty() {
            return Ok((Vec::new(), stored.ignored));
        }
        let active = self.active_if_any()?.map(|active| active.key());
        Ok((stored.workloads.into_iter().map(|workload| workload.under(active)).collect(), stored.ignored))
    }

    fn write_list(&self, lock: &StoreLock, mut workloads: Vec<Workload>, ignored: Vec<Sha256>) -> Result<()> {
        let path = self.profile_dir().join(WORKLOADS);
        if workloads.is_empty() && ignored.is_empty() && !path.exists() {
            return Ok(());
        }
        let kept: Vec<_> = self.kept()?.iter().map(Record::key).collect();
        for workload in &mut workloads {
            workload.forget_builds_other_than(&kept);
        }
        self.make_profile(lock)?;
        self.list_left_behind(&workloads, self.active_if_any()?.map(|active| active.key()))?;
        self.write_private(&path, &Workloads { workloads: each(workloads), ignored })
    }

    /// What the servers of the store's builds are serving.
    fn served_now(&self) -> Vec<Sha256> {
        let servers = Running::all_in("/").into_iter().filter(|running| self.build_of(&running.program).is_some());
        servers
            .filter_map(|one| Line::new(&one.arguments, &one.variables(), &one.folder()).settings().served())
            .collect()
    }

    /// The steps of an unfinished bisection with the same `key`.
    pub fn bisection(&self, key: Sha256) -> Result<Vec<Graded>> {
        let stored = format::read::<Bisection>(&self.home.join(BISECTION))?;
        Ok(stored.filter(|stored| stored.key == key).map(|stored| stored.steps).unwrap_or_default())
    }

    /// With no steps, it is over.
    pub fn write_bisection(&self, _: &StoreLock, key: Sha256, steps: &[Graded]) -> Result<()> {
        let path = self.home.join(BISECTION);
        if steps.is_empty() {
            delete(&path);
            return Ok(());
        }
        self.write(&path, &Bisection { key, steps: steps.into() })
    }
}

/// Looks on the disk for a learnt workload's files.
fn whereabouts(workload: &Workload) -> Whereabouts {
    let settings = workload.line.settings();
    let has_cache = settings.hub.iter().chain(&settings.cache).any(|folder| folder.is_dir());
    let found = if settings.last("--hf-repo").is_some() && has_cache && settings.files().is_empty() {
        Whereabouts::Deleted
    } else {
        let places = workload.learnt.iter().flat_map(|learnt| &learnt.places);
        places.map(Place::whereabouts).max().unwrap_or(Whereabouts::Present)
    };
    // A newer line of the same model may do without the file that is gone.
    let has_way_on = workload.has_other_lines() && settings.model_file().is_some_and(|file| file.exists());
    if found == Whereabouts::Deleted && has_way_on { Whereabouts::Present } else { found }
}
