//! The ladder's use of managed ROCm. No failure here ends a run: the other orderings' verdict then stands.

use super::packages::Offer;
use super::rocm::{self, Installer};
use super::run::Run;
use crate::candidate::Candidate;
use crate::checks::{self, Check, Layout, Name, Report, Status};
use crate::environment::Ordering;
use crate::error::{Blame, Result};
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::publisher::{Wheel, wheel};
use crate::select::runtime::could_mend;
use crate::text;

/// Mends or fetches a runtime, if that could lift the rejection in `report`.
pub fn rescue(run: &mut Run, candidate: &Candidate, layout: &Layout, report: &mut Report) -> Result<Offer> {
    let (store, progress) = (run.context.store, run.context.progress);
    if candidate.backend != Backend::Rocm {
        return Ok(Offer::Left);
    }
    if mend(run)? == Offer::Taken {
        return Ok(Offer::Taken);
    }
    if run.has_sought_rocm || !could_mend(report, &checks::rocm_sonames(layout)) {
        return Ok(Offer::Left);
    }
    run.has_sought_rocm = true;
    let targets = report.substitute.map_or(run.choices.goal(&run.host, Backend::Rocm).targets, |gfx| vec![gfx]);
    let offered = rocm::on_offer(store, run.context.catalog, &run.choices).unwrap_or_default();
    if wheel::versions(&offered, &targets).is_empty() {
        progress
            .step(&format!("another ROCm might mend this build, but none for {} is on offer", text::list(&targets)));
    }
    for wheels in rocm::to_fetch(&offered, &store.runtimes()?, candidate, &targets) {
        let Err(why) = provide(run, &wheels)? else { return Ok(Offer::Taken) };
        let (ordering, variant) = (Some(Ordering::Managed), Some(Ordering::Managed.to_string()));
        report.checks.push(Check { ordering, variant, ..Check::new(Name::Start, Status::Skipped, why) });
    }
    Ok(Offer::Left)
}

/// Rehashes every runtime, and unpacks a damaged one afresh.
pub fn mend(run: &mut Run) -> Result<Offer> {
    let (store, mut offer) = (run.context.store, Offer::Left);
    if std::mem::replace(&mut run.has_rehashed_rocm, true) {
        return Ok(offer);
    }
    for runtime in store.runtimes()? {
        let check = rocm::rehash(&runtime)?;
        if !check.blocks() {
            continue;
        }
        let mut wheels = store.first_uses()?;
        wheels.retain(|wheel| wheel.version == runtime.version && runtime.wheels.is_empty());
        wheels.extend(runtime.wheels);
        run.context.progress.step(&format!("a managed runtime is damaged: {}", check.detail));
        if !wheels.is_empty() && provide(run, &wheels)?.is_ok() {
            run.tell_repair(format!("ROCm {} was damaged, and has been unpacked afresh", runtime.version));
            offer = Offer::Taken;
        }
    }
    Ok(offer)
}

/// The inner error says why the ordering is skipped.
fn provide(run: &mut Run, wheels: &[Wheel]) -> Result<Result<(), String>> {
    let (context, version) = (run.context, wheels[0].version.clone());
    let installer =
        Installer { store: context.store, lock: &run.lock, catalog: context.catalog, progress: context.progress };
    let Err(error) = installer.provide(wheels) else {
        (run.host, run.story.changed) = (context.store.host()?, true);
        return Ok(Ok(()));
    };
    if error.blame == Blame::Network {
        run.wanted_downloads.extend(wheels.iter().filter_map(|wheel| wheel.sha256));
    }
    let why = format!("ROCm {version} could not be fetched ({}): {}", error.cause, error.message);
    context.progress.warn_with(&why, Hint::InstallRocm(version));
    Ok(Err(why))
}
