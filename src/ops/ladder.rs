//! Climbs the ladder until a build passes.

use super::Session;
use super::offers::{Mark, Offers, Trouble};
use crate::build::Rejection;
use crate::cause::Cause;
use crate::choices::SourceChoice;
use crate::error::Result;
use crate::gfx::Backend;
use crate::select::{self, Candidate, Rung};

/// ROCm archives are about 1 GB each.
const MOST_ROCM_DOWNLOADS: usize = 4;

/// Causes that lie with the host, so that another archive of the same backend would fare no better.
const HOST_FAULTS: [Cause; 2] = [Cause::DEVICE_PERMISSION, Cause::MISSING_INTERPRETER];

impl Session<'_> {
    /// Returns whether a build was activated. With `marks` only a step up from the working build counts; with
    /// `may_keep_active` that build is itself a rung, ahead of anything lesser.
    pub(super) fn climb(&mut self, marks: &[Mark], may_keep_active: bool) -> Result<bool> {
        let mut active = self.context.store.active().ok().filter(|active| may_keep_active && self.suits(active));
        for rung in select::rungs(&self.host, &self.choices)? {
            if marks.first().is_some_and(|own| rung.backend() < own.backend) {
                break;
            }
            // With the network down, what is installed beats whatever a last resort could offer.
            let is_better =
                |backend| backend > rung.backend() || (backend == rung.backend() && !self.troubles.is_empty());
            if let Some(active) = active.take_if(|active| is_better(active.plan.backend))
                && self.reuse(&active)?
            {
                return Ok(true);
            }
            let is_installed = match rung {
                Rung::Prebuilt(backend) => self.try_prebuilts(backend, marks)?,
                Rung::Source(backend) => self.try_source(backend, marks)?,
            };
            if is_installed {
                return Ok(true);
            }
        }
        active.map_or(Ok(false), |active| self.reuse(&active))
    }

    fn try_prebuilts(&mut self, backend: Backend, marks: &[Mark]) -> Result<bool> {
        let context = self.context;
        let mut downloads = 0;
        for offer in Offers::new(
            context.catalog,
            &self.host,
            &self.choices,
            Rung::Prebuilt(backend),
            marks,
            Some(context.store.conda_cache()),
        ) {
            let Some(candidate) = self.take(offer)? else { continue };
            if !self.troubles.is_empty() && marks.is_empty() && self.keeps_active(backend)? {
                return Ok(true);
            }
            let verdict = self.try_prebuilt(&candidate.asset, backend)?;
            downloads += usize::from(verdict.has_downloaded && backend == Backend::Rocm);
            let is_hosts_fault = self.outcome.rejected.last().is_some_and(|last| HOST_FAULTS.contains(&last.cause));
            if verdict.is_installed || is_hosts_fault || downloads == MOST_ROCM_DOWNLOADS {
                return Ok(verdict.is_installed);
            }
        }
        Ok(false)
    }

    fn keeps_active(&mut self, backend: Backend) -> Result<bool> {
        let active =
            self.context.store.active().ok().filter(|active| active.plan.backend == backend && self.suits(active));
        active.map_or(Ok(false), |active| self.reuse(&active))
    }

    fn try_source(&mut self, backend: Backend, marks: &[Mark]) -> Result<bool> {
        match self.choices.source.clone() {
            SourceChoice::Fallback | SourceChoice::Release => {}
            own => return self.compile_own(&own, backend),
        }
        let is_fallback = self.choices.source == SourceChoice::Fallback;
        // A prebuilt that was never seen may well work. Nor is a working prebuilt given up for half an hour's compile.
        let has_prebuilt = marks.first().is_some_and(|own| own.backend == backend)
            && self.context.store.active()?.build.origin != crate::build::Origin::Source;
        let is_hosts_fault = self.outcome.rejected.last().is_some_and(|last| last.cause == Cause::DEVICE_PERMISSION);
        if is_fallback && (!self.troubles.is_empty() || has_prebuilt || is_hosts_fault) {
            return Ok(false);
        }
        for offer in Offers::new(self.context.catalog, &self.host, &self.choices, Rung::Source(backend), marks, None) {
            if let Some(candidate) = self.take(offer)? {
                return self.compile_release(&candidate.asset, backend);
            }
        }
        Ok(false)
    }

    /// Notes why a publisher offers nothing. Only a fault of the user's own input or disk ends the run.
    fn take(&mut self, offer: Result<Candidate, Trouble>) -> Result<Option<Candidate>> {
        let Trouble { publisher, error } = match offer {
            Ok(candidate) => return Ok(Some(candidate)),
            Err(trouble) => trouble,
        };
        if error.cause == Cause::NETWORK {
            self.note_trouble(publisher, error);
        } else if error.is_candidates_fault() {
            let tag = self.choices.tag.clone().unwrap_or(crate::publisher::Tag::of_build(None));
            self.reject(Rejection {
                publisher: publisher.into(),
                tag,
                asset: String::new(),
                cause: error.cause,
                detail: error.message,
            });
        } else {
            return Err(error);
        }
        Ok(None)
    }

    pub(super) fn note_trouble(&mut self, publisher: &str, error: crate::error::Error) {
        if self.troubles.iter().all(|(_, known)| known.message != error.message) {
            self.context.progress.warn(&error.message);
        }
        self.troubles.push((publisher.into(), error));
    }
}
