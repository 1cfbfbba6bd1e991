//! `install --fastest`: the best ROCm and Vulkan builds are both proven, and the workloads decide.

use super::climb::{Engine, Winner};
use super::effects::Effects;
use super::live::Live;
use super::measure::undecided;
use super::{Checked, situation};
use crate::checks::{Check, Name, Status};
use crate::domain::event::Event;
use crate::domain::evidence::Evidence;
use crate::domain::script::Job;
use crate::error::Result;
use crate::evaluate::gate::{NotPassed, side_by_side};
use crate::gfx::Backend;
use crate::select::{self, Aim};

/// A Vulkan that wins becomes the chosen backend, which `update` then keeps to.
pub fn choose(engine: &mut Engine<Live>) -> Result<Option<Winner<Checked>>> {
    let site = &engine.effects.site;
    let progress = site.context.progress;
    if situation::backends(&site.host, &site.choices)? != [Backend::Rocm, Backend::Vulkan] {
        return engine.climb(Aim::Install);
    }
    let mut best_of = |backend| {
        engine.effects.site.choices.backend = Some(backend);
        let best = engine.climb(Aim::Install);
        engine.effects.site.choices.backend = None;
        best
    };
    let (rocm, vulkan) = match (best_of(Backend::Rocm)?, best_of(Backend::Vulkan)?) {
        (Some(rocm), Some(vulkan)) => (rocm, vulkan),
        (rocm, vulkan) => {
            progress.warn("only one backend has a build that passes, so there is nothing to compare");
            return Ok(rocm.or(vulkan));
        }
    };
    let live = &engine.effects;
    let (builds, mut seconds) = ([live.subject(&rocm.passed), live.subject(&vulkan.passed)], [0.0; 2]);
    for workload in live.workloads()?.iter().filter(|workload| workload.failure().is_none()) {
        match side_by_side::time(
            live.machine(),
            &[&*builds[0], &*builds[1]],
            workload,
            Job { prompt: 512, generated: 32 },
        ) {
            Ok(timings) => {
                for (sum, own) in seconds.iter_mut().zip(timings) {
                    *sum += select::seconds_for_a_job(&own.speeds());
                }
            }
            Err(NotPassed::Undecided(_, why)) if !why.is_about_files() => {
                return Err(undecided(&why, live.describe(&why.clone().of(workload))));
            }
            Err(NotPassed::Held(why) | NotPassed::Undecided(_, why)) => engine.tell(Event::Untried(why.of(workload))),
            Err(NotPassed::Error(error)) => return Err(error),
        }
    }
    let [rocm_seconds, vulkan_seconds] = seconds;
    let is_vulkan = select::faster_backend(rocm_seconds, vulkan_seconds) == Backend::Vulkan;
    engine.effects.site.choices.backend = is_vulkan.then_some(Backend::Vulkan);
    let mut winner = if is_vulkan { vulkan } else { rocm };
    winner.passed.checks.push(match rocm_seconds > 0.0 {
        true => {
            Check::of_workload(Name::Speed, Status::Ok, None, vec![Evidence::Backends { rocm_seconds, vulkan_seconds }])
        }
        false => Check::new(Name::Speed, Status::Unknown, "no workload could be timed on both backends"),
    });
    Ok(Some(winner))
}
