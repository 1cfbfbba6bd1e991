//! `install --fastest`: the best ROCm and Vulkan builds are both proven, and the workloads decide.

use super::attempt::Passed;
use super::climb::climb;
use super::run::Run;
use super::{situation, workout};
use crate::checks::{Check, Name, Status};
use crate::error::Result;
use crate::gfx::Backend;
use crate::measure;
use crate::select::Aim;

/// ROCm is taken unless it needs more than this many times as long.
const ROCM_ALLOWANCE: f64 = 1.05;

/// A Vulkan that wins becomes the chosen backend, which `update` then keeps to.
pub fn choose(run: &mut Run) -> Result<Option<Passed>> {
    if situation::backends(&run.host, &run.choices)? != [Backend::Rocm, Backend::Vulkan] {
        return climb(run, Aim::Install);
    }
    let mut best_of = |backend| {
        run.choices.backend = Some(backend);
        let best = climb(run, Aim::Install);
        run.choices.backend = None;
        best
    };
    let (rocm, vulkan) = match (best_of(Backend::Rocm)?, best_of(Backend::Vulkan)?) {
        (Some(rocm), Some(vulkan)) => (rocm, vulkan),
        (rocm, vulkan) => {
            run.context.progress.warn("only one backend has a build that passes, so there is nothing to compare");
            return Ok(rocm.or(vulkan));
        }
    };
    let (store, progress) = (run.context.store, run.context.progress);
    let (contenders, mut seconds) =
        ([&workout::passed(store, &rocm, &run.host)?, &workout::passed(store, &vulkan, &run.host)?], [0.0; 2]);
    for workload in store.workloads()?.iter().filter(|workload| workload.lost_model().is_none()) {
        match measure::race(&contenders, &workout::job(workload), 2, progress) {
            Ok(speeds) => seconds.iter_mut().zip(speeds).for_each(|(sum, (speed, _))| *sum += measure::seconds(speed)),
            Err(error) if error.is_candidates_fault() => progress.warn(&error.message),
            Err(error) => return Err(error),
        }
    }
    let [on_rocm, on_vulkan] = seconds;
    let mut winner = if on_rocm > on_vulkan * ROCM_ALLOWANCE {
        run.choices.backend = Some(Backend::Vulkan);
        vulkan
    } else {
        rocm
    };
    winner.checks.push(if on_rocm > 0.0 {
Check::ok(Name::Speed, format!("the workloads take {on_rocm:.2} s on ROCm and {on_vulkan:.2} s on Vulkan, for 2,048 prompt and 256 generated tokens"))
} else { Check::new(Name::Speed, Status::Unknown, "no workload could be timed on both backends") });
    Ok(Some(winner))
}
