//! Runs the checks under each ordering until one passes them all. A broken build is a finding, not an error.

use super::plan_check::PlanCheck;
use super::report::{Proven, Report};
use crate::checks::{Check, Goal, Layout, Name, Status, Until, elf, orderings};
use crate::domain::flaw;
use crate::elf::loader::Loader;
use crate::environment::{Inherited, Ordering, Plan};
use crate::error::{Cause, Result};
use crate::gfx::Backend;
use crate::manifests::targets;
use crate::process::{self, Limit};
use crate::progress::Progress;
use crate::trial::{agreement, fault};

/// Warns if the build, which passes under `plan`, would not load when it is started as it is from this shell.
pub fn check_unaided(layout: &Layout, goal: &Goal, plan: &Plan) -> Option<Check> {
    let (loader, bare) = (Loader::default(), Plan { library_path: Vec::new(), preload: Vec::new(), ..plan.clone() });
    let process = orderings::Process::load(layout, &bare, goal, &Inherited::for_proof(), &loader);
    let found = Some(elf::check(layout, goal, &process, &loader)).filter(|check| check.blocks())?;
    let detail = format!("started from this shell without the environment that gfxup sets, {}", found.detail);
    Some(Check { cause: found.cause, ..Check::new(Name::Elf, Status::Warning, detail) })
}

pub fn validate(layout: &Layout, goal: &Goal, progress: &dyn Progress) -> Result<Report> {
    process::require_room()?;
    let loader = Loader::default();
    let (mut report, references) = (Report::default(), agreement::References::default());
    let mut plans = orderings::plans(layout, goal, &loader);
    plans.retain(|plan| goal.only.is_none_or(|only| only == plan.ordering));
    if let Some(only) = goal.only.filter(|_| plans.is_empty()) {
        let why = if only == Ordering::Bundled {
            "this build ships no ROCm".into()
        } else {
            format!("there is no {only} ROCm for this build to use")
        };
        report.checks.push(Check { ordering: Some(only), ..Check::failed(Name::Elf, Cause::MISSING_LIBRARY, why) });
    }
    for plan in plans {
        let substitutes = if goal.may_override && goal.backend == Backend::Rocm {
            targets::substitutes(&goal.targets)
        } else {
            vec![]
        };
        let overrides = std::iter::once(None).chain(substitutes.into_iter().map(Some));
        let mut trials: Vec<_> = overrides
            .map(|gfx_override| PlanCheck::examine(layout, goal, &loader, Plan { gfx_override, ..plan.clone() }))
            .collect();
        if trials.iter().any(|trial| goal.excluded_orderings.contains(&trial.label())) {
            continue;
        }
        report.tree.extend(trials[0].tree());
        // Where the files settle which target has kernels, there is no need to run the others.
        let first_possible = trials.iter().position(PlanCheck::may_have_kernels);
        trials.drain(..first_possible.unwrap_or(0));
        report.substitute = report.substitute.or(trials[0].substitute());
        for (index, trial) in trials.into_iter().enumerate() {
            if index > 0 && !trial.may_have_kernels() {
                continue;
            }
            if let Some(last) = report.obstacles().last().filter(|_| goal.until != Until::AllAreTried) {
                progress.step(&format!(
                    "with the {} ROCm libraries it did not pass, so others are tried: {}",
                    last.variant.as_deref().unwrap_or_default(),
                    last.detail
                ));
            }
            let mut outcome = trial.run(&references, progress)?;
            if let Some(limit) = Limit::tight() {
                outcome.checks.iter_mut().for_each(|check| fault::excuse(check, limit));
            }
            report.checks.extend(outcome.checks);
            let weight = |proven: &Proven| flaw::weight(proven.flaws().unwrap_or_default());
            report.proven = report.proven.into_iter().chain(outcome.proven).min_by_key(weight);
            if !outcome.invites_override {
                break;
            }
        }
        let is_the_same_everywhere =
            |check: &Check| [Some(Cause::PROBE_REFUSED), Some(Cause::MISSING_FEATURE)].contains(&check.cause);
        // Another ordering may be free of a flaw, unless that was looked into before.
        let is_settled = report
            .proven
            .as_ref()
            .is_some_and(|proven| proven.flaws().is_none_or(<[_]>::is_empty) || proven.flaws == goal.known_flaws);
        let is_over = match goal.until {
            Until::Doubt => is_settled || report.doubt().is_some(),
            Until::OnePasses => is_settled,
            Until::AllAreTried => false,
        };
        if is_over || report.obstacles().any(is_the_same_everywhere) {
            break;
        }
    }
    Ok(report)
}
