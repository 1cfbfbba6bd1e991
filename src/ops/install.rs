//! `install`: the best build that passes here.

use super::climb::{climb, take};
use super::run::{Context, Run, Story};
use super::{advice, situation};
use crate::choices::Choices;
use crate::error::Result;
use crate::evaluate;
use crate::host::{Host, Presence};
use crate::select::Aim;

/// How the best build is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Best {
    ByLadder,
    Fastest,
}

pub fn install(context: &Context, host: Host, choices: Choices, best: Best) -> Story {
    // A fault of the host's is reported without making a store.
    match situation::backends(&host, &choices).and_then(|_| Run::begin(context, host, choices)) {
        Ok(mut run) => {
            let result = recipe(&mut run, best);
            advice::finish(run, result)
        }
        Err(error) => Story::of_error(error, context.store),
    }
}

fn recipe(run: &mut Run, best: Best) -> Result<()> {
    let store = run.context.store;
    require_gpu_unless_another_is_named(run)?;
    let best = if best == Best::Fastest { super::fastest::choose(run) } else { climb(run, Aim::Install) }?
        .ok_or_else(|| advice::nothing_passed(run))?;
    let has_offered = run
        .history
        .trials
        .iter()
        .map(|(candidate, _)| candidate)
        .chain([&best.candidate])
        .any(|candidate| candidate.reason.is_some());
    if run.choices.mirror.is_some() && !has_offered && !run.choices.is_fixed() && run.choices.own_source().is_none() {
        run.context.progress.warn("the mirror had nothing to offer, so it is not remembered");
        run.choices.mirror = store.choices()?.and_then(|before| before.mirror);
    }
    take(run, best)?;
    store.change_state(&run.lock, |state| state.stepped_back = None)
}

/// A GPU that is away for a night must not cost the user their build.
fn require_gpu_unless_another_is_named(run: &Run) -> Result<()> {
    let (choices, host) = (&run.choices, &run.host);
    let Some(active) = run.context.store.active_if_any()? else { return Ok(()) };
    let names_another = choices.backend.is_some_and(|backend| backend != active.plan.backend)
        || !choices.gpus.is_empty()
        || !choices.gfx.is_empty();
    let is_gone = active.presence(&host.topology, &host.root) == Presence::Gone;
    evaluate::absence(&active, host).filter(|_| is_gone && !names_another).map_or(Ok(()), Err)
}
