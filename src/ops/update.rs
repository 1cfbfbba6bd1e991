//! `update`: first a build that works, then a better one.

use super::climb::{climb, take};
use super::run::{Context, Rehash, Run, Story};
use super::{advice, rescue, situation};
use crate::cause::Cause;
use crate::choices::Choices;
use crate::error::Result;
use crate::host::Host;
use crate::select::{Aim, Outcome};
use crate::{evaluate, text};

pub fn update(context: &Context, host: Host) -> Story {
    match context.store.require_builds().and_then(|()| Run::begin(context, host, Choices::default())) {
        Ok(mut run) => {
            let result = recipe(&mut run);
            advice::finish(run, result)
        }
        Err(error) => Story::of_error(error, context.store),
    }
}

fn recipe(run: &mut Run) -> Result<()> {
    run.choices = run.context.store.choices()?.unwrap_or_default().on(&run.host);
    require_gpus(run)?;
    repair(run)?;
    // A kept build of a better backend comes first, and may itself have a successor.
    while let Some(better) = climb(run, Aim::Upgrade)? {
        let was_kept = better.candidate.reason.is_none() && better.candidate.record().is_some();
        take(run, better)?;
        if !was_kept {
            return Ok(());
        }
    }
    report_outage(run)
}

/// With a GPU out of reach no build can pass, and none is to blame.
fn require_gpus(run: &Run) -> Result<()> {
    let store = run.context.store;
    let latest = store.active_if_any()?.or(store.kept()?.into_iter().next());
    latest.and_then(|record| evaluate::absence(&record, &run.host)).map_or(Ok(()), Err)?;
    situation::backends(&run.host, &run.choices).map(drop)
}

/// Leaves a working build active, and says what that took.
fn repair(run: &mut Run) -> Result<()> {
    let store = run.context.store;
    let before = store.active_if_any()?;
    if let Some(error) = store.active().err() {
        run.tell_repair(error.message);
    }
    if store.was_dereferenced() {
        run.story.changed = true;
        run.tell_repair("`current` was a copy, and becomes a link again".into());
    }
    if run.context.rehash == Rehash::Always {
        rescue::mend(run)?;
    }
    let working = match climb(run, Aim::Repair) {
        // The server that fills the GPU is itself the sign that the build works.
        Err(error) if error.cause == Cause::OUT_OF_VRAM && run.is_service_running() => {
            run.context.progress.step("the running server leaves no room to prove the active build again");
            run.story.active = before;
            return Ok(());
        }
        climbed => climbed?.ok_or_else(|| advice::nothing_passed(run))?,
    };
    let same =
        before.filter(|before| working.candidate.record().is_some_and(|record| record.build.id == before.build.id));
    if let Some(before) = &same {
        let (old, new) = (before.plan.label(), working.proven.plan().label());
        if old != new {
            run.tell_repair(format!(
                "it no longer works as well with the {old} libraries, and now uses the {new} ones"
            ));
        }
        if let broken @ [_, ..] = &store.broken_launchers(&before.facts.tools)?[..] {
            run.tell_repair(format!("restored the launcher of {}", text::first_few(broken, ", ")));
        }
    }
    take(run, working)?;
    if same.is_none() {
        run.tell_repair(format!("build {} is now active", store.active_id().unwrap_or_default()));
    }
    Ok(())
}

/// The network matters if it hid the active build's own publisher, or cut a download off.
fn report_outage(run: &Run) -> Result<()> {
    let publisher = run.context.store.active()?.build.publisher;
    let was_cut_off = run
        .history
        .trials
        .iter()
        .any(|(candidate, outcome)| candidate.reason.is_some() && matches!(outcome, Outcome::Unreachable));
    match run
        .story
        .outages
        .iter()
        .find(|outage| was_cut_off || outage.publisher == publisher || run.choices.own_source().is_some())
    {
        None => Ok(()),
        Some(_) if run.context.rehash == Rehash::Always && run.context.catalog.client.is_offline => Ok(()),
        // The build works, and that is what `--verify` was asked.
        Some(_) if run.context.rehash == Rehash::Always => {
            run.context.progress.warn("the build works, but newer releases could not be checked");
            Ok(())
        }
        Some(outage) => Err(outage.error.clone()),
    }
}
