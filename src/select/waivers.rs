//! Which of the workloads' objections do not stop a build.

use super::{Aim, History, Outcome, Situation};
use crate::domain::candidate::Candidate;
use crate::domain::waivers::Waivers;
use crate::error::Cause;

pub fn waivers(situation: &Situation, history: &History) -> Waivers {
    let mut waivers = Waivers { accepted: situation.accepted.clone(), may_leave_behind: true, ..Waivers::default() };
    let Some(active) = &situation.active else {
        return Waivers { is_last_resort: situation.aim == Aim::Repair, ..waivers };
    };
    // Whoever asks for another backend, release or GPU has not asked for the same speed or the same memory.
    if situation.aim == Aim::Install && !(situation.suits(active) && active.choices.gpus == situation.choices.gpus) {
        waivers.accepted.extend([Cause::SLOWER, Cause::NEEDS_MORE_MEMORY]);
    }
    if situation.aim == Aim::Repair || situation.working().is_none() {
        waivers.tolerated = Cause::HOLDS.into();
        // An active build that fails only on a workload is not given up for one that does no better.
        waivers.is_last_resort =
            matches!(history.outcome(&Candidate::kept(active)), Some(Outcome::Rejected(_) | Outcome::Damaged));
    }
    waivers
}
