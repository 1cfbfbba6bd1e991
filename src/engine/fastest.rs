//! `install --fastest` proves the best ROCm build and the best Vulkan build, and takes the one that runs the workloads
//! faster.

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
    let (rocm, vulkan) = match (best_of(search, Backend::Rocm)?, best_of(search, Backend::Vulkan)?) {
        (Some(rocm), Some(vulkan)) => (rocm, vulkan),
        (rocm, vulkan) => {
            progress.warn("only one backend has a build that passes, so there is nothing to compare");
            return Ok(rocm.or(vulkan));
        }
    };
    let (on_usual, on_other) = if usual == Backend::Rocm { (rocm, vulkan) } else { (vulkan, rocm) };
    let Tally { total, wins, refusals } = compare(search, &on_usual, &on_other)?;
    let mut winner = if wins > 0 && refusals == 0 && total.is_gain() { on_other } else { on_usual };
    let (rocm_seconds, vulkan_seconds) =
        if usual == Backend::Rocm { (total.best, total.contender) } else { (total.contender, total.best) };

    let fastest = winner.passed.candidate.backend;
    search.effects.site.choices.backend = (fastest != usual).then_some(fastest);
    winner.passed.checks.push(if rocm_seconds > 0.0 {
        Check::of_workload(Name::Speed, Status::Ok, None, vec![Evidence::Backends { rocm_seconds, vulkan_seconds }])
    } else {
        Check::new(Name::Speed, Status::Unknown, "no workload could be timed on both backends")
    });
    Ok(Some(winner))
}

fn best_of(search: &mut Search<RealEffects>, backend: Backend) -> Result<Option<Winner<Checked>>> {
    search.effects.site.choices.backend = Some(backend);
    let best = search.find(Aim::Install);
    search.effects.site.choices.backend = None;
    best
}

/// How the other backend did against the usual one over all the workloads.
struct Tally {
    total: Times,
    wins: usize,
    /// The number of workloads that the other backend fails, or answers differently.
    refusals: usize,
}

fn compare(search: &Search<RealEffects>, usual: &Winner<Checked>, other: &Winner<Checked>) -> Result<Tally> {
    let effects = &search.effects;
    let progress = effects.site.context.progress;
    let on_usual = effects.subject(&usual.passed);
    let on_other = effects.subject(&other.passed);
    let mut workloads = effects.workloads()?;
    workloads.retain(|workload| workload.failure().is_none() && workload.line.settings().names_model());

    let mut tally = Tally { total: Times { best: 0.0, contender: 0.0 }, wins: 0, refusals: 0 };
    for workload in &workloads {
        progress.working(&format!("timing `{}` on ROCm and on Vulkan", workload.name));
        let best = Contender { machine: effects.machine(), workload, build: &*on_usual };
        let contender = Contender { build: &*on_other, ..best };
        let challenge =
            contest::baseline_of(best).and_then(|baseline| contest::challenge(best, &baseline, contender, USUAL_JOB));
        match challenge {
            Ok(Challenge { times: Some(times), outcome }) => {
                tally.total.best += times.best;
                tally.total.contender += times.contender;
                tally.wins += usize::from(outcome.is_ok());
            }
            Ok(Challenge { times: None, outcome }) => {
                if let Err(why) = outcome {
                    let title = other.passed.candidate.title();
                    progress.warn(&format!("on {title}, {}", effects.describe(&why.of(workload))));
                }
                tally.refusals += 1;
            }
            Err(NotPassed::Undecided(_, why)) if !why.is_about_files() => {
                return Err(undecided(&why, effects.describe(&why.clone().of(workload))));
            }
            Err(NotPassed::Held(why) | NotPassed::Undecided(_, why)) => search.tell(Event::Untried(why.of(workload))),
            Err(NotPassed::Error(error)) => return Err(error),
        }
    }
    Ok(tally)
}
