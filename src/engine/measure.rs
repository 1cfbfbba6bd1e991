//! Tries a build that has passed the checks on the profile's workloads.

use super::effects::{Attempt, Effects, Passed};
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::domain::evidence::Objection;
use crate::domain::waivers::Waivers;
use crate::domain::workload::{State, Workload};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::{Clearance, Doubt, Findings, Gate, NotPassed, Others, Tried};
use crate::freshness;
use crate::select::{self, History, Situation};

/// Tries the build on the workloads. Returns its clearance, or the objection that holds it back. An undecided trial is
/// an error. If the active build fails, its other orderings are tried before it is given up.
pub fn measure<E: Effects>(
    effects: &mut E,
    situation: &Situation,
    history: &History,
    passed: &mut Passed<E::Build>,
) -> Result<Result<Clearance, Objection>> {
    let mut failed_orderings = Vec::new();
    let mut first_objection = None;
    loop {
        let objection = match run_gate(effects, situation, history, passed)? {
            Ok(clearance) => return Ok(Ok(clearance)),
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
            return Ok(Err(objection));
        }
    }
}

fn not_judged(candidate: &Candidate, doubt: Doubt, error: Error) -> Error {
    let build = candidate.title();
    if doubt == Doubt::Untried {
        error.map_problem(|problem| Problem::NotTried { build, problem }).hint(Hint::AcceptUntried)
    } else {
        error.map_problem(|problem| Problem::NotJudged { build, problem })
    }
}

/// Makes the error for a workload that could not be tried.
pub fn undecided(objection: &Objection, problem: impl Into<Problem>) -> Error {
    let hint = match &objection.cause {
        cause if *cause == Cause::OUT_OF_VRAM => Hint::FreeGpu,
        cause if [Cause::MISSING_MODEL, Cause::CORRUPT_MODEL].contains(cause) => {
            Hint::RestoreModel(objection.workload_name())
        }
        cause if *cause == Cause::RESOURCE_LIMIT => Hint::RaiseLimit,
        cause if *cause == Cause::SLOWER => Hint::TryWhenQuiet,
        _ => Hint::TryLater,
    };
    Error::needs_user(objection.cause.clone(), problem).hint(hint)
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
    let waivers = select::waivers(situation, history);
    loop {
        let mut workloads = effects.workloads()?;
        let known_lines: Vec<_> = workloads.iter().flat_map(Workload::lines).collect();
        let (result, findings) = try_workloads(effects, situation, &waivers, passed, &mut workloads)?;
        effects.save_workloads(workloads)?;
        for (expiry, objection) in findings.verdicts {
            let rejection = effects.rejection(&passed.candidate, &objection);
            if let Some(verdict) = effects.situation(situation.aim)?.verdict(&passed.candidate, expiry, &rejection) {
                effects.remember(verdict)?;
            }
        }
        // A router's first run names its models, which then have to be tried as workloads of their own.
        if result.is_err() || !has_new_models(&effects.workloads()?, &known_lines) {
            passed.checks.extend(findings.rows);
            return Ok(result);
        }
    }
}

fn has_new_models(workloads: &[Workload], known_lines: &[Sha256]) -> bool {
    let models = workloads.iter().filter(|workload| workload.router().is_some());
    models.flat_map(Workload::lines).any(|line| !known_lines.contains(&line))
}

fn try_workloads<E: Effects>(
    effects: &mut E,
    situation: &Situation,
    waivers: &Waivers,
    passed: &Passed<E::Build>,
    workloads: &mut [Workload],
) -> Result<(Tried<Clearance>, Findings)> {
    let is_active = situation.is_active(&passed.candidate);
    let working = if is_active { None } else { situation.working() };
    let is_comparable = working.is_some_and(|active| active.plan.backend == passed.candidate.backend);
    let wants_miniature = is_comparable && !waivers.accepted.contains(&Cause::SLOWER);
    let miniature = if wants_miniature { effects.miniature()? } else { None };

    let subject = effects.subject(passed);
    let active = working.and_then(|active| effects.kept_subject(active));
    let mut usable: Vec<_> = situation.on_disk().filter(|record| record.failure.is_none()).collect();
    if !is_active && working.is_none() {
        // In a repair no kept build is known to work, so only the baselines' answers are compared.
        usable.clear();
    }
    let others = Others {
        active: active.as_deref(),
        kept: &|key| effects.kept_subject(usable.iter().find(|record| record.key() == key)?),
    };
    let mut gate = Gate::new(effects.machine(), waivers, &*subject, others);
    for verdict in situation.verdicts_on(&passed.candidate) {
        if let Some(workload) = &verdict.rejection.workload {
            gate.earlier.push((verdict.expiry, workload.clone()));
        }
    }

    let mut result = if is_active { gate.refresh(workloads) } else { gate.examine(workloads) };
    let has_proven_workload = workloads.iter().any(|workload| freshness::state(workload) == State::Proven);
    if result.is_ok()
        && !has_proven_workload
        && let (Some(miniature), Some(active)) = (&miniature, &active)
        && let Err(not_passed) = gate.time_miniature(miniature, &**active)
    {
        result = Err(not_passed);
    }
    Ok((result, gate.findings))
}
