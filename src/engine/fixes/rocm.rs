//! Fetches or repairs a managed ROCm for a build that needs one. A failure here does not end the run, and only leaves
//! the verdict of the other orderings standing.

use super::{Fixed, Fixes};
use crate::checks::{self, Check, Layout, Name, Status};
use crate::domain::candidate::Candidate;
use crate::domain::event::{Event, Repair};
use crate::engine::context::{Context, Site};
use crate::engine::gpu_access::GpuAccess;
use crate::engine::runtimes::{self, Installer};
use crate::environment::Ordering;
use crate::error::{Blame, Hint, Result};
use crate::evaluate::Report;
use crate::evaluate::gate::Machine;
use crate::gfx::Backend;
use crate::publisher::{Wheel, wheel};
use crate::select::runtime::could_mend;
use crate::text;

impl Fixes {
    /// Mends or fetches a runtime, if that could lift the rejection in `report`.
    pub fn rescue(
        &mut self,
        site: &mut Site,
        access: &GpuAccess,
        candidate: &Candidate,
        layout: &Layout,
        report: &mut Report,
    ) -> Result<Fixed> {
        let Context { store, progress, .. } = *site.context;
        if self.is_off || candidate.backend != Backend::Rocm {
            return Ok(Fixed::No);
        }
        if self.mend_rocm(site, access)? == Fixed::Yes {
            return Ok(Fixed::Yes);
        }
        if self.has_sought_rocm || report.proven.is_some() || !could_mend(&report.checks, &checks::rocm_sonames(layout))
        {
            return Ok(Fixed::No);
        }
        self.has_sought_rocm = true;
        let targets = report.substitute.map_or(site.choices.scope(&site.host, Backend::Rocm).targets, |gfx| vec![gfx]);
        let offered = runtimes::on_offer(store, site.context.catalog, &site.choices).unwrap_or_default();
        if wheel::versions(&offered, &targets).is_empty() {
            progress.step(&format!(
                "another ROCm might mend this build, but none for {} is on offer",
                text::list(&targets)
            ));
        }
        for wheels in runtimes::to_fetch(&offered, &store.runtimes()?, candidate, &targets) {
            let Err(why) = self.provide(site, access, &wheels)? else { return Ok(Fixed::Yes) };
            report.checks.push(Check {
                ordering: Some(Ordering::Managed),
                variant: Some(Ordering::Managed.to_string()),
                ..Check::new(Name::Start, Status::Skipped, why)
            });
        }
        Ok(Fixed::No)
    }

    /// Rehashes every runtime, and unpacks a damaged one afresh.
    pub fn mend_rocm(&mut self, site: &mut Site, access: &GpuAccess) -> Result<Fixed> {
        if self.has_rehashed_rocm {
            return Ok(Fixed::No);
        }
        self.has_rehashed_rocm = true;
        let store = site.context.store;
        let mut fixed = Fixed::No;
        for runtime in store.runtimes()? {
            let check = runtimes::rehash(&runtime)?;
            if !check.blocks() {
                continue;
            }
            let first_uses = store.first_uses()?;
            let mut wheels = runtime.wheels;
            if wheels.is_empty() {
                // The runtime's receipt is lost, but the store remembers each wheel that it has ever used.
                wheels.extend(first_uses.into_iter().filter(|wheel| wheel.version == runtime.version));
            }
            site.context.progress.step(&format!("a managed runtime is damaged: {}", check.detail));
            if !wheels.is_empty() && self.provide(site, access, &wheels)?.is_ok() {
                access.tell(Event::Repair(Repair::RuntimeRestored { version: runtime.version.to_string() }));
                fixed = Fixed::Yes;
            }
        }
        Ok(fixed)
    }

    /// Installs the wheels. The inner error is the reason why the managed ordering is skipped.
    fn provide(&mut self, site: &mut Site, access: &GpuAccess, wheels: &[Wheel]) -> Result<Result<(), String>> {
        let context = site.context;
        let version = wheels[0].version.clone();
        let installer =
            Installer { store: context.store, lock: &site.lock, catalog: context.catalog, progress: context.progress };
        let Err(error) = installer.provide(wheels) else {
            site.host = context.store.host()?;
            access.tell(Event::Changed);
            return Ok(Ok(()));
        };
        if error.blame == Blame::Network {
            self.wanted_downloads.extend(wheels.iter().filter_map(|wheel| wheel.sha256));
        }
        let why = format!("ROCm {version} could not be fetched ({}): {error}", error.cause);
        context.progress.warn_with(&why, Hint::InstallRocm(version));
        Ok(Err(why))
    }
}
