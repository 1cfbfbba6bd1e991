//! `install --fastest`: the best ROCm and Vulkan builds are both proven, and the workloads decide.

use super::effects::Effects;
use super::measure::undecided;
use super::real_effects::RealEffects;
use super::search::{Search, Winner};
use super::{Checked, situation};
use crate::checks::{Check, Name, Status};
use crate::domain::event::Event;
use crate::domain::evidence::Evidence;
use crate::domain::job::{Times, USUAL_JOB};
use crate::error::Result;
use crate::evaluate::gate::contest::{self, Challenge};
use crate::evaluate::gate::{Contender, NotPassed};
use crate::gfx::Backend;
use crate::select::Aim;

/// A backend that beats this host's usual one becomes the chosen backend, which `update` then keeps to.
pub fn choose(search: &mut Search<RealEffects>) -> Result<Option<Winner<Checked>>> {
    let site = &search.effects.site;
    let progress = site.context.progress;
    let [usual, _] = situation::backends(&site.host, &site.choices)?[..] else {
        return search.find(Aim::Install);
    };
    let mut best_of = |backend| {
        search.effects.site.choices.backend = Some(backend);
        let best = search.find(Aim::Install);
        search.effects.site.choices.backend = None;
        best
    };
    let (rocm, vulkan) = match (best_of(Backend::Rocm)?, best_of(Backend::Vulkan)?) {
        (Some(rocm), Some(vulkan)) => (rocm, vulkan),
        (rocm, vulkan) => {
            progress.warn("only one backend has a build that passes, so there is nothing to compare");
            return Ok(rocm.or(vulkan));
        }
    };
    let effects = &search.effects;
    let [on_rocm, on_vulkan] = [&rocm, &vulkan].map(|winner| effects.subject(&winner.passed));
    let mut whole = Times { best: 0.0, contender: 0.0 };
    let mut wins = 0;
    let mut refusals = 0;
    let mut workloads = effects.workloads()?;
    workloads.retain(|workload| workload.failure().is_none() && workload.line.settings().names_model());
    for workload in &workloads {
        progress.working(&format!("timing `{}` on ROCm and on Vulkan", workload.name));
        let best = Contender { machine: effects.machine(), workload, build: &*on_rocm };
        let contender = Contender { build: &*on_vulkan, ..best };
        match contest::baseline_of(best).and_then(|baseline| contest::challenge(best, &baseline, contender, USUAL_JOB))
        {
            Ok(Challenge { times: Some(times), outcome }) => {
                whole = Times { best: whole.best + times.best, contender: whole.contender + times.contender };
                wins += usize::from(outcome.is_ok());
            }
            Ok(Challenge { outcome, .. }) => {
                outcome
                    .err()
                    .into_iter()
                    .for_each(|why| progress.warn(&format!("on Vulkan, {}", effects.describe(&why.of(workload)))));
                refusals += 1;
            }
            Err(NotPassed::Undecided(_, why)) if !why.is_about_files() => {
                return Err(undecided(&why, effects.describe(&why.clone().of(workload))));
            }
            Err(NotPassed::Held(why) | NotPassed::Undecided(_, why)) => search.tell(Event::Untried(why.of(workload))),
            Err(NotPassed::Error(error)) => return Err(error),
        }
    }
    let Times { best: rocm_seconds, contender: vulkan_seconds } = whole;
    let is_fast_enough =
        if usual == Backend::Vulkan { vulkan_seconds <= rocm_seconds } else { wins > 0 && whole.is_gain() };
    let is_vulkan = is_fast_enough && refusals == 0;
    let fastest = if is_vulkan { Backend::Vulkan } else { Backend::Rocm };
    search.effects.site.choices.backend = (fastest != usual).then_some(fastest);
    let mut winner = if is_vulkan { vulkan } else { rocm };
    winner.passed.checks.push(match rocm_seconds > 0.0 {
        true => {
            Check::of_workload(Name::Speed, Status::Ok, None, vec![Evidence::Backends { rocm_seconds, vulkan_seconds }])
        }
        false => Check::new(Name::Speed, Status::Unknown, "no workload could be timed on both backends"),
    });
    Ok(Some(winner))
}
