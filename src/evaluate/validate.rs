//! Runs the checks under each library ordering, until one ordering passes them all.
//!
//! Under each ordering the GPUs' own gfx target is tried first. Its substitutes follow only if they could fix the
//! failure. A broken build is a finding in the report, and not an error.

use super::plan_check::PlanCheck;
use super::report::Report;
use crate::checks::{Check, Detail, Goal, Layout, Name, Status, Until, elf, orderings};
use crate::domain::flaw;
use crate::elf::loader::Loader;
use crate::environment::{Inherited, Ordering, Plan};
use crate::error::{Cause, Result};
use crate::gfx::Backend;
use crate::manifests::targets;
use crate::process::{self, Limit};
use crate::progress::Progress;
use crate::trial::{agreement, fault};

/// Returns a warning if the build passes under `plan`, but would not load when it is started directly from this shell.
pub fn check_unaided(layout: &Layout, goal: &Goal, plan: &Plan) -> Option<Check> {
    let loader = Loader::default();
    let bare = Plan { library_path: Vec::new(), preload: Vec::new(), ..plan.clone() };
    let process = orderings::Process::load(layout, &bare, goal, &Inherited::for_proof(), &loader);
    let found = elf::check(layout, goal, &process, &loader);
    if !found.blocks() {
        return None;
    }
    let detail = Detail::WithoutLauncher { detail: found.detail.into() };
    Some(Check { cause: found.cause, ..Check::new(Name::Elf, Status::Warning, detail) })
}

pub fn validate(layout: &Layout, goal: &Goal, progress: &dyn Progress) -> Result<Report> {
    process::require_room()?;
    let loader = Loader::default();
    let references = agreement::References::default();
    let mut report = Report::default();
    let mut plans = orderings::plans(layout, goal, &loader);
    if let Some(only) = goal.only {
        plans.retain(|plan| plan.ordering == only);
        if plans.is_empty() {
            report.checks.push(missing_ordering(only));
        }
    }
    for plan in plans {
        let variants = examine_with_substitutes(layout, goal, &loader, &plan);
        if variants.iter().any(|variant| goal.excluded_orderings.contains(&variant.label())) {
            continue;
        }
        run_variants(variants, goal, &references, &mut report, progress)?;
        if is_finished(&report, goal) {
            break;
        }
    }
    Ok(report)
}

fn missing_ordering(ordering: Ordering) -> Check {
    let why = match ordering {
        Ordering::Bundled => Detail::NoBundledRocm,
        Ordering::System | Ordering::Managed => Detail::NoRocmFor { ordering },
    };
    Check { ordering: Some(ordering), ..Check::failed(Name::Elf, Cause::MISSING_LIBRARY, why) }
}

/// Runs the static checks for the GPUs' own target, and then for each target that could stand in for it.
fn examine_with_substitutes<'a>(
    layout: &'a Layout,
    goal: &'a Goal,
    loader: &Loader,
    plan: &Plan,
) -> Vec<PlanCheck<'a>> {
    let mut overrides = vec![None];
    if goal.may_override && goal.backend == Backend::Rocm {
        overrides.extend(targets::substitutes(&goal.targets).into_iter().map(Some));
    }
    let plans = overrides.into_iter().map(|gfx_override| Plan { gfx_override, ..plan.clone() });
    plans.map(|plan| PlanCheck::examine(layout, goal, loader, plan)).collect()
}

/// Runs the remaining checks on the variants of one ordering, and adds the results to `report`.
fn run_variants(
    mut variants: Vec<PlanCheck>,
    goal: &Goal,
    references: &agreement::References,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    report.tree.extend(variants[0].tree());
    // A variant that the files show to lack kernels is not run. If all lack them, the first is kept for the report.
    if variants.iter().any(PlanCheck::may_have_kernels) {
        variants.retain(PlanCheck::may_have_kernels);
    } else {
        variants.truncate(1);
    }
    report.substitute = report.substitute.or(variants[0].substitute());
    for variant in variants {
        if goal.until != Until::AllAreTried
            && let Some(last) = report.obstacles().last()
        {
            let libraries = last.variant.as_deref().unwrap_or_default();
            let detail = &last.detail;
            progress
                .step(&format!("with the {libraries} ROCm libraries it did not pass, so others are tried: {detail}"));
        }
        let mut result = variant.run(references, progress)?;
        if let Some(limit) = Limit::tight() {
            for check in &mut result.checks {
                fault::excuse(check, limit);
            }
        }
        report.checks.extend(result.checks);
        let passed = report.proven.take().into_iter().chain(result.proven);
        report.proven = passed.min_by_key(|proven| flaw::weight(proven.flaws().unwrap_or_default()));
        if !result.invites_override {
            break;
        }
    }
    Ok(())
}

/// Returns whether there is no point in trying another ordering.
fn is_finished(report: &Report, goal: &Goal) -> bool {
    let same_under_any_ordering = [Some(Cause::PROBE_REFUSED), Some(Cause::MISSING_FEATURE)];
    if report.obstacles().any(|check| same_under_any_ordering.contains(&check.cause)) {
        return true;
    }
    // Another ordering may be free of a flaw, unless an earlier proof has looked into that.
    let is_good_enough = report
        .proven
        .as_ref()
        .is_some_and(|proven| proven.flaws().unwrap_or_default().is_empty() || proven.flaws == goal.known_flaws);
    match goal.until {
        Until::Doubt => is_good_enough || report.doubt().is_some(),
        Until::OnePasses => is_good_enough,
        Until::AllAreTried => false,
    }
}
