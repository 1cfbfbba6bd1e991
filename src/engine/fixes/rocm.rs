//! The ladder's use of managed ROCm. No failure here ends a run: the other orderings' verdict then stands.

use super::{Fixed, Fixes};
use crate::checks::{self, Check, Layout, Name, Status};
use crate::domain::candidate::Candidate;
use crate::domain::event::{Event, Repair};
use crate::engine::context::Site;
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
        let (store, progress) = (site.context.store, site.context.progress);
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
            let (ordering, variant) = (Some(Ordering::Managed), Some(Ordering::Managed.to_string()));
            report.checks.push(Check { ordering, variant, ..Check::new(Name::Start, Status::Skipped, why) });
        }
        Ok(Fixed::No)
    }

    /// Rehashes every runtime, and unpacks a damaged one afresh.
    pub fn mend_rocm(&mut self, site: &mut Site, access: &GpuAccess) -> Result<Fixed> {
        let (store, mut fixed) = (site.context.store, Fixed::No);
        if std::mem::replace(&mut self.has_rehashed_rocm, true) {
            return Ok(fixed);
        }
        for runtime in store.runtimes()? {
            let check = runtimes::rehash(&runtime)?;
            if !check.blocks() {
                continue;
            }
            let mut wheels = store.first_uses()?;
            wheels.retain(|wheel| wheel.version == runtime.version && runtime.wheels.is_empty());
            wheels.extend(runtime.wheels);
            site.context.progress.step(&format!("a managed runtime is damaged: {}", check.detail));
            if !wheels.is_empty() && self.provide(site, access, &wheels)?.is_ok() {
                access.tell(Event::Repair(Repair::RuntimeRestored { version: runtime.version.to_string() }));
                fixed = Fixed::Yes;
            }
        }
        Ok(fixed)
    }

    /// The inner error says why the ordering is skipped.
    fn provide(&mut self, site: &mut Site, access: &GpuAccess, wheels: &[Wheel]) -> Result<Result<(), String>> {
        let (context, version) = (site.context, wheels[0].version.clone());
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
        let why = format!("ROCm {version} could not be fetched ({}): {}", error.cause, error.message);
        context.progress.warn_with(&why, Hint::InstallRocm(version));
        Ok(Err(why))
    }
}
