//! How a run ends: what went wrong, what to do about it, and what to clear away.

use super::run::{Run, Story};
use crate::build::Origin;
use crate::cause::Cause;
use crate::choices::{Choices, SourceChoice};
use crate::diagnose::doctor;
use crate::error::{Blame, Error, Result};
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::select::{self, Aim, Keep, Outcome};
use crate::text;

pub fn nothing_passed(run: &Run) -> Error {
    let (story, choices) = (&run.story, &run.choices);
    let was_cut_off = run.history.trials.iter().any(|(_, outcome)| matches!(outcome, Outcome::Unreachable));
    if let Some(outage) = story.outages.first().filter(|_| was_cut_off || story.needs_user.is_none()) {
        return outage.error.clone();
    }
    match (story.rejected.first(), story.needs_user.clone()) {
        (Some(_), Some(cause)) => Error::needs_user(cause, "no build can work here until something is installed"),
        (Some(first), None) => Error::failed(first.cause.clone(), "no build passed the checks on this machine"),
        (None, _) => {
            let wanted = choices.tag.as_ref().map(|tag| format!(" tagged {tag}")).unwrap_or_default();
            let published = run.context.catalog.mirror().map_or("any publisher", |_| "the mirror");
            let targets = choices.goal(&run.host, Backend::Rocm).targets;
            let machine = if targets.is_empty() { "this machine".into() } else { text::list(&targets) };
            let (what, place, hint) = match choices {
                Choices { locked: Some(_), .. } => ("build", "the lock file", Hint::AddTargetToLock),
                Choices { source: SourceChoice::Release, .. } => ("source archive", published, Hint::NameOwnSource),
                Choices { tag: Some(_), .. } => ("build", published, Hint::ListReleases),
                _ => ("build", published, Hint::ShowOffers),
            };
            let message = format!("there is no {what}{wanted} for {machine} in reach from {place}");
            Error::unsupplied(Cause::NO_CANDIDATE, message).hint(hint)
        }
    }
}

pub fn finish(mut run: Run, result: Result<()>) -> Story {
    let (store, progress) = (run.context.store, run.context.progress);
    let error = result.and(run.resume_service()).err().map(|error| super::crowd::name(error, store, &run.host));
    if run.story.outages.is_empty() && error.as_ref().is_none_or(|error| error.blame != Blame::Network) {
        run.clear_downloads();
    }
    if let Some(Err(error)) = error.is_none().then(|| remove_old_builds(&run)) {
        progress.warn(&format!("old builds were not removed: {error}"));
    }
    run.story.active = store.active().ok();
    run.story.degraded =
        run.story.active.as_ref().is_some_and(|active| select::is_degraded(&run.host, &run.choices, active));
    let is_lesser =
        run.story.active.as_ref().is_some_and(|active| select::is_lesser(&run.host, &run.choices, active.plan.backend));
    let further = match &error {
        None if is_lesser => what_would_get_rocm(&run),
        None => Vec::new(),
        Some(error) => {
            run.story.remedies.iter().cloned().chain(next_step(&run).filter(|_| error.hints.is_empty())).collect()
        }
    };
    let mut hints = Vec::new();
    for hint in further.into_iter().chain(std::mem::take(&mut run.story.hints)) {
        if !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    Story { error, hints, ..run.story }
}

fn remove_old_builds(run: &Run) -> Result<()> {
    let store = run.context.store;
    let is_damaged = |id: &String| {
        let is_found_so = |(candidate, outcome): &(crate::candidate::Candidate, Outcome)| {
            matches!(outcome, Outcome::Damaged) && candidate.record().is_some_and(|record| record.build.id == *id)
        };
        !store.is_active(id)
            && (run.history.trials.iter().any(is_found_so)
                || store.record(id).is_err_and(|error| error.cause == Cause::DAMAGED_RECEIPT))
    };
    store.prune(&run.lock, store.ids().into_iter().filter(is_damaged).chain(store.orphans()).collect())?;
    store.prune(&run.lock, select::to_remove(store.ids(), Keep::Usual, &run.situation(Aim::Upgrade)?)).map(drop)
}

fn what_would_get_rocm(run: &Run) -> Vec<Hint> {
    let findings = doctor::access(&run.host);
    findings.iter().for_each(|finding| run.context.progress.warn(&finding.detail));
    let targets = run.choices.goal(&run.host, Backend::Rocm).targets;
    let was_offered = run
        .history
        .trials
        .iter()
        .any(|(candidate, _)| candidate.origin() == Origin::Prebuilt && candidate.backend == Backend::Rocm);
    if findings.is_empty() && !was_offered && run.history.gaps.is_empty() && run.story.changed {
        run.context.progress.warn(&format!("no ROCm prebuilt for {} was found", text::list(&targets)));
    }
    let known: Vec<_> =
        run.story.remedies.iter().cloned().chain(findings.into_iter().map(|finding| finding.fix)).collect();
    match targets.len() {
        _ if !known.is_empty() => known,
        _ if !run.story.outages.is_empty() => vec![Hint::UpdateOnceOnline],
        2.. => vec![Hint::ChooseFamily],
        _ => vec![Hint::UpdateOrCompile],
    }
}

fn next_step(run: &Run) -> Option<Hint> {
    let (story, choices) = (&run.story, &run.choices);
    (story.needs_user.is_none() && story.outages.is_empty() && !story.rejected.is_empty()).then(|| {
        match choices.backend {
            _ if story.rejected.iter().any(|rejection| rejection.cause == Cause::CHECKSUM_MISMATCH) => {
                Hint::TellSupplier
            }
            _ if choices.from.is_some() || choices.tag.is_some() || choices.locked.is_some() => Hint::InstallFreely,
            Some(Backend::Rocm) => Hint::DoctorOrVulkan,
            _ => Hint::DoctorOrCompile,
        }
    })
}
