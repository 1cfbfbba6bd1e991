//! `install`: the best build that passes here.

use crate::domain::choices::Choices;
use crate::engine::report::{self, RunReport};
use crate::engine::{Context, RealEffects, Search, Site, fastest, situation};
use crate::error::{Hint, Result};
use crate::evaluate;
use crate::freshness;
use crate::host::{Host, Presence};
use crate::select::Aim;

/// How the best build is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Best {
    ByLadder,
    Fastest,
}

pub fn install(context: &Context, host: Host, choices: Choices, best: Best) -> RunReport {
    // A fault of the host's is reported without making a store.
    match situation::backends(&host, &choices).and_then(|_| RealEffects::begin(context, host, choices)) {
        Ok(effects) => {
            let mut search = Search::new(effects);
            let result = recipe(&mut search, best);
            report::finish(search, result, Hint::AcceptOnInstall)
        }
        Err(error) => RunReport::of_error(error, context.store),
    }
}

fn recipe(search: &mut Search<RealEffects>, best: Best) -> Result<()> {
    let Context { store, progress, .. } = *search.effects.site.context;
    require_gpu_unless_another_is_named(&search.effects.site)?;
    let best = if best == Best::Fastest { fastest::choose(search) } else { search.find(Aim::Install) }?;
    let best = best.ok_or_else(|| report::nothing_passed(search))?;
    let tried = search.history.trials.iter().map(|(candidate, _)| candidate);
    let has_offered = tried.chain([&best.passed.candidate]).any(|candidate| candidate.offer.is_some());
    let choices = &mut search.effects.site.choices;
    if choices.mirror.is_some() && !has_offered && !choices.is_fixed() && choices.own_source().is_none() {
        progress.warn("the mirror had nothing to offer, so it is not remembered");
        choices.mirror = store.choices()?.and_then(|before| before.mirror);
    }
    let taken = search.take(best)?;
    let RealEffects { site, access, .. } = &search.effects;
    access.close(&site.lock)?;
    report::undone(access).filter(|_| !store.is_active(&taken.build.id)).map_or(Ok(()), Err)?;
    store.change_state(&site.lock, |state| state.stepped_back = None)
}

/// A GPU that is away for a night must not cost the user their build.
fn require_gpu_unless_another_is_named(Site { context, host, choices, .. }: &Site) -> Result<()> {
    let Some(active) = context.store.active_if_any()? else { return Ok(()) };
    let names_another = choices.backend.is_some_and(|backend| backend != active.plan.backend)
        || !choices.gpus.is_empty()
        || !choices.gfx.is_empty();
    let is_gone = freshness::presence(&active, &host.topology, &host.root) == Presence::Gone;
    evaluate::absence(&active, host).filter(|_| is_gone && !names_another).map_or(Ok(()), Err)
}
