//! What it would cost the user to move to a build that works.

use super::{Aim, Merits, Situation, Workout};
use crate::candidate::{Candidate, Rejection};
use crate::cause::Cause;
use crate::checks::flaw;
use crate::text;

/// A build that works but leaves something to be desired.
pub struct Compromise<'a> {
    pub candidate: Candidate,
    pub merits: &'a Merits,
    pub objection: Rejection,
}

impl Compromise<'_> {
    /// Lower is better.
    pub fn weight(&self) -> (bool, bool, [usize; 3]) {
        (!self.runs_workloads(), self.merits.workout != Workout::Passed, flaw::weight(&self.merits.flaws))
    }

    /// Even if slowly.
    pub fn runs_workloads(&self) -> bool {
        !matches!(&self.merits.workout, Workout::Failed(cause, _) if !Cause::HOLDS.contains(cause))
    }
}

/// `install` objects to any flaw. An update objects to losing what the active build has, and to a flaw that it has not.
pub fn objection(situation: &Situation, candidate: &Candidate, merits: &Merits) -> Option<Rejection> {
    if situation.aim == Aim::Install {
        let worst = merits.flaws.iter().min_by_key(|flaw| flaw.cause != Cause::GARBAGE_OUTPUT)?;
        return Some(candidate.rejection(worst.cause.clone(), flaw::describe(&merits.flaws)));
    }
    let active = situation.active.as_ref().filter(|active| !candidate.is(&Candidate::kept(active)))?;
    let lost = merits.facts.losses(&active.facts);
    let new: Vec<_> =
        merits.flaws.iter().filter(|flaw| !flaw.is_among(active.flaws.as_deref().unwrap_or_default())).collect();
    let objections = [
        (!lost.is_empty())
            .then(|| (Cause::MISSING_FEATURE, format!("it lacks {}, which the active build has", text::list(&lost)))),
        (!new.is_empty()).then(|| (Cause::NEW_FLAW, flaw::describe(new))),
    ];
    let (cause, detail) = objections.into_iter().flatten().find(|(cause, _)| !situation.accepted.contains(cause))?;
    Some(candidate.rejection(cause, detail))
}
