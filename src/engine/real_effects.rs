//! Carries out a search's steps on the real store, network and GPUs.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::activate;
use super::checker::{Checked, Checker};
use super::context::{Context, Downloads, Rehash, Site};
use super::effects::{Attempt, Effects, Passed};
use super::fixes::Fixes;
use super::gpu_access::GpuAccess;
use crate::checks::{Depth, Goal};
use crate::domain::build::{BuildFailure, Origin, Record};
use crate::domain::candidate::Candidate;
use crate::domain::choices::Choices;
use crate::domain::evidence::Objection;
use crate::domain::verdict::PastVerdict;
use crate::domain::workload::Workload;
use crate::error::Result;
use crate::evaluate::gate::{Clearance, Machine};
use crate::evaluate::{self, subjects};
use crate::fetch::Location;
use crate::freshness;
use crate::gfx::Backend;
use crate::host::Host;
use crate::process::Scratch;
use crate::publisher::{Asset, Offers};
use crate::select::{Aim, ListingError, Situation};
use crate::trial::subject::Subject;

pub struct RealEffects<'a> {
    pub access: GpuAccess<'a>,
    pub site: Site<'a>,
    pub fixes: Fixes,
    /// A service's new line. Candidates are tried on it in place of the lines that the service has, and it is not stored.
    pub stand_in: Option<Workload>,
    miniature_folder: Option<Scratch>,
    told_outages: RefCell<BTreeSet<String>>,
}

impl<'a> RealEffects<'a> {
    /// Waits for the store's lock.
    pub fn begin(context: &'a Context, host: Host, choices: Choices) -> Result<Self> {
        let lock = context.store.lock(context.progress)?;
        if !context.accepted.is_empty() && context.store.has_profile() {
            context.store.change_state(&lock, |state| state.forget_holds(&context.accepted))?;
        }
        context.catalog.offer_conda(lock.workspace.conda_cache());
        let access = GpuAccess::open(context.manager, &lock, context.progress)?;
        Ok(Self {
            access,
            site: Site { context, lock, host, choices },
            fixes: Fixes::default(),
            stand_in: None,
            miniature_folder: None,
            told_outages: RefCell::default(),
        })
    }

    /// Returns whether a candidate's files need neither a download nor a compiler.
    fn is_at_hand(&self, candidate: &Candidate) -> bool {
        let is_local = |asset| matches!(self.site.context.catalog.locate(asset), Ok(Location::File(_)));
        candidate.origin() == Origin::Prebuilt
            && (candidate.asset().is_some_and(is_local)
                || candidate.identity.is_some_and(|hash| self.site.lock.workspace.has_download(hash)))
    }

    pub fn clear_downloads(&self) {
        if self.site.context.downloads == Downloads::Cleared {
            self.site.lock.workspace.clear_downloads(&self.fixes.wanted_downloads);
        }
    }
}

impl Effects for RealEffects<'_> {
    type Build = Checked;

    fn situation(&self, aim: Aim) -> Result<Situation> {
        self.site.context.situation(&self.site.host, &self.site.choices, aim)
    }

    fn offers(&self) -> &dyn Offers {
        self.site.context.catalog
    }

    fn machine(&self) -> &dyn Machine {
        &self.access
    }

    fn describe(&self, objection: &Objection) -> String {
        self.site.context.progress.describe(objection)
    }

    fn warn_of_outage(&self, outage: &ListingError) {
        let context = self.site.context;
        // `update --verify --offline` asks only whether the build works.
        let is_only_verifying = context.catalog.client.is_offline && context.rehash == Rehash::Always;
        if is_only_verifying && context.store.active().is_ok_and(|active| active.failure.is_none()) {
            return;
        }
        // Several publishers can be behind one server, which need be named only once.
        if self.told_outages.borrow_mut().insert(outage.error.to_string()) {
            context.progress.warn(&outage.error.to_string());
        }
    }

    fn attempt(
        &mut self,
        situation: &Situation,
        candidate: &Candidate,
        excluded_orderings: &[String],
    ) -> Result<Attempt<Checked>> {
        // The user's server need not wait for a download.
        if candidate.record().is_none() && !self.is_at_hand(candidate) {
            self.access.resume_services();
        }
        Checker { site: &mut self.site, access: &self.access, fixes: &mut self.fixes, situation, excluded_orderings }
            .attempt(candidate)
    }

    fn subject(&self, Passed { candidate, build, .. }: &Passed<Checked>) -> Box<dyn Subject> {
        let number = candidate.asset().and_then(Asset::upstream_number);
        subjects::of_proven(&build.files, &build.proven, candidate.known_identity(), number, &self.site.host)
    }

    fn kept_subject(&self, record: &Record) -> Option<Box<dyn Subject>> {
        let host = &self.site.host;
        let files = self.site.context.store.build_files(record).ok()?;
        let is_removed = files.image().is_some_and(|image| image.exists().is_ok_and(|exists| !exists));
        if is_removed || evaluate::absence(record, host).is_some() {
            return None;
        }
        Some(subjects::of_record(files, record, host))
    }

    fn workloads(&self) -> Result<Vec<Workload>> {
        let mut workloads = self.site.context.store.workloads()?;
        if let Some(new) = &self.stand_in {
            workloads.retain(|workload| !is_replaced_by(new, workload));
            workloads.insert(0, new.clone());
        }
        Ok(workloads)
    }

    fn save_workloads(&mut self, mut workloads: Vec<Workload>) -> Result<()> {
        let store = self.site.context.store;
        if let Some(new) = &self.stand_in {
            workloads.retain(|workload| !is_replaced_by(new, workload));
            workloads.extend(store.workloads()?.into_iter().filter(|workload| is_replaced_by(new, workload)));
        }
        store.write_workloads(&self.site.lock, workloads)
    }

    fn miniature(&mut self) -> Result<Option<Workload>> {
        if Goal::chosen(&self.site.choices, &self.site.host, Backend::Cpu).depth == Depth::Probe {
            return Ok(None);
        }
        Ok(Some(subjects::miniature(self.miniature_folder.insert(Scratch::new()?).path())?))
    }

    fn remember(&mut self, verdict: PastVerdict) -> Result<()> {
        if self.stand_in.as_ref().is_some_and(|new| verdict.rejection.workload.as_ref() == Some(&new.name)) {
            return Ok(());
        }
        if verdict.keeps_build_out() {
            self.clear_downloads();
        }
        self.site.context.store.change_state(&self.site.lock, |state| state.remember(verdict))
    }

    fn postpone(&mut self, candidate: &Candidate) {
        self.fixes.wanted_downloads.extend(candidate.identity);
    }

    fn mark_failed(&mut self, record: &Record, failure: BuildFailure) -> Result<()> {
        self.site.context.store.write_record(&freshness::failed(record, failure, &self.site.host))
    }

    fn activate(&mut self, passed: Passed<Checked>, clearance: Clearance) -> Result<Record> {
        // The archive is deleted before the store is flushed, so that it need never be written to the disk.
        if passed.candidate.record().is_none() {
            self.clear_downloads();
        }
        activate::activate(&self.site, &self.access, passed, clearance)
    }
}

fn is_replaced_by(new: &Workload, workload: &Workload) -> bool {
    workload.name == new.name || workload.unit == new.unit
}
