//! What it would cost the user to move to a build that works.

use super::{Aim, Merits, Situation};
use crate::domain::candidate::Candidate;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::flaw::{self, Flaw};
use crate::error::Cause;

/// A build that works but leaves something to be desired.
pub struct Compromise<'a> {
    pub candidate: Candidate,
    pub merits: &'a Merits,
    pub objection: Objection,
}

impl Compromise<'_> {
    /// Lower is better.
    pub fn weight(&self) -> (bool, bool, [usize; 3]) {
        (!self.runs_workloads(), self.merits.concession.is_some(), flaw::weight(&self.merits.flaws))
    }

    /// Whether it runs them at all, even if slowly.
    pub fn runs_workloads(&self) -> bool {
        self.merits.concession.as_ref().is_none_or(|why| Cause::HOLDS.contains(&why.cause))
    }
}

/// `install` objects to any flaw. An update objects to losing what the active build has, and to a flaw that it has not.
pub fn objection(situation: &Situation, candidate: &Candidate, merits: &Merits) -> Option<Objection> {
    let evidence = |flaw: &Flaw| Evidence::Flaw(flaw.clone());
    if situation.aim == Aim::Install {
        let worst = merits.flaws.iter().min_by_key(|flaw| flaw.cause != Cause::GARBAGE_OUTPUT)?;
        return Some(Objection::new(worst.cause.clone(), merits.flaws.iter().map(evidence)));
    }
    let active = situation.active.as_ref().filter(|_| !situation.is_active(candidate))?;
    let names = merits.facts.losses(&active.facts);
    let cases: Vec<_> = merits.refused_cases.iter().filter(|case| active.sound_cases.contains(case)).cloned().collect();
    let lost = [
        (!names.is_empty()).then_some(Evidence::LostFeatures { names }),
        (!cases.is_empty()).then_some(Evidence::LostMiniatures { cases }),
    ];
    let new = merits.flaws.iter().filter(|flaw| !flaw.is_among(active.flaws.as_deref().unwrap_or_default()));
    let objections = [
        Objection::new(Cause::MISSING_FEATURE, lost.into_iter().flatten()),
        Objection::new(Cause::NEW_FLAW, new.map(evidence)),
    ];
    objections.into_iter().find(|one| !one.evidence.is_empty() && !situation.accepted.contains(&one.cause))
}
