//! Tries a build that has passed the checks on the profile's workloads.

use super::effects::{Attempt, Effects, Passed};
use crate::domain::build::Record;
use crate::domain::candidate::Candidate;
use crate::domain::evidence::Objection;
use crate::domain::workload::Workload;
use crate::error::{Cause, Error, Hint, Result};
use crate::evaluate::gate::{Clearance, Doubt, Findings, Gate, NotPassed, Others, Tried};
use crate::select::{self, History, Situation, WorkloadResult};

/// Tries the build on the workloads, and gives it its clearance if they do not speak against it. An undecided trial is
/// an error. If the active build fails, its other orderings are tried before it is given up.
pub fn measure<E: Effects>(
    effects: &mut E,
    situation: &Situation,
    history: &History,
    passed: &mut Passed<E::Build>,
) -> Result<WorkloadResult> {
    let mut failed_orderings = Vec::new();
    let mut first_objection = None;
    loop {
        let objection = match run_gate(effects, situation, history, passed)? {
            Ok(clearance) => {
                let concession = clearance.concessions().first().cloned();
                passed.clearance = Some(clearance);
                return Ok(concession.map_or(WorkloadResult::Passed, WorkloadResult::Conceded));
            }
            Err(NotPassed::Held(objection)) => first_objection.get_or_insert(objection).clone(),
            Err(NotPassed::Undecided(doubt, objection)) => {
                let error = undecided(&objection, effects.describe(&objection));
                return Err(not_judged(&passed.candidate, doubt, error));
            }
            Err(NotPassed::Error(error)) => return Err(error),
        };
        failed_orderings.push(passed.ordering.clone());
        if situation.is_active(&passed.candidate)
            && let Attempt::Passed(reordered) = effects.attempt(situation, &passed.candidate, &failed_orderings)?
        {
            *passed = *reordered;
        } else {
            return Ok(WorkloadResult::Held(objection));
        }
    }
}

fn not_judged(candidate: &Candidate, doubt: Doubt, error: Error) -> Error {
    let title = candidate.title();
    if doubt == Doubt::Untried {
        Error { message: format!("{title} could not be tried: {error}"), ..error }.hint(Hint::AcceptUntried)
    } else {
        Error { message: format!("{title} could not be judged: {error}"), ..error }
    }
}

/// The error for a workload that could not be tried.
pub fn undecided(objection: &Objection, words: String) -> Error {
    let hint = match &objection.cause {
        cause if *cause == Cause::OUT_OF_VRAM => Hint::FreeGpu,
        cause if [Cause::MISSING_MODEL, Cause::CORRUPT_MODEL].contains(cause) => {
            Hint::RestoreModel(objection.workload_name())
        }
        cause if *cause == Cause::RESOURCE_LIMIT => Hint::RaiseLimit,
        cause if *cause == Cause::SLOWER => Hint::TryWhenQuiet,
        _ => Hint::TryLater,
    };
    Error::needs_user(objection.cause.clone(), words).hint(hint)
}

fn run_gate<E: Effects>(
    effects: &mut E,
    situation: &Situation,
    history: &History,
    passed: &mut Passed<E::Build>,
) -> Result<Tried<Clearance>> {
    if let Some(clearance) = Clearance::unrun(passed.proof) {
        return Ok(Ok(clearance));
    }
    let (waivers, is_active) = (select::waivers(situation, history), situation.is_active(&passed.candidate));
    let mut workloads = effects.workloads()?;
    let before = Vec::from_iter(workloads.iter().map(Workload::lines)).concat();
    let working = situation.working().filter(|_| !is_active);
    let is_comparable = working.is_some_and(|active| active.plan.backend == passed.candidate.backend);
    let wants_miniature = is_comparable && !waivers.accepted.contains(&Cause::SLOWER);
    let miniature = if wants_miniature { effects.miniature()? } else { None };
    let (subject, active) = (effects.subject(passed), working.and_then(|active| effects.kept_subject(active)));
    // In a repair no kept build is known to work, so only the baselines' answers are compared.
    let is_usable = |record: &&Record| record.failure.is_none() && (is_active || working.is_some());
    let kept = |key| effects.kept_subject(situation.on_disk().filter(is_usable).find(|record| record.key() == key)?);
    let mut gate = Gate::new(effects.machine(), &waivers, &*subject, Others { active: active.as_deref(), kept: &kept });
    let earlier = situation.verdicts_on(&passed.candidate).into_iter();
    gate.earlier = earlier.filter_map(|verdict| Some((verdict.expiry, verdict.rejection.workload.clone()?))).collect();
    let mut result = if is_active { gate.refresh(&mut workloads) } else { gate.examine(&mut workloads) };
    let is_unguarded = workloads.iter().all(|workload| workload.failure().is_some() || workload.baseline().is_none());
    if let (Some(miniature), Some(active), true) = (&miniature, &active, is_unguarded) {
        result = result.and_then(|clearance| gate.time_miniature(miniature, &**active).map(|()| clearance));
    }
    let Findings { rows, verdicts } = gate.findings;
    effects.save_workloads(workloads)?;
    for (expiry, objection) in verdicts {
        let rejection = effects.rejection(&passed.candidate, &objection);
        if let Some(verdict) = effects.situation(situation.aim)?.verdict(&passed.candidate, expiry, &rejection) {
            effects.remember(verdict)?;
        }
    }
    // A router's baseline names its models, which are workloads from then on.
    let is_new =
        |workload: &Workload| workload.router().is_some() && workload.lines().iter().any(|line| !before.contains(line));
    if result.is_ok() && effects.workloads()?.iter().any(is_new) {
        return run_gate(effects, situation, history, passed);
    }
    passed.checks.extend(rows);
    Ok(result)
}
