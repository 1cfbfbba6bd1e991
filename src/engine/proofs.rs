//! What one `update --all` has found sound, so that profiles which share a build prove it once.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::checks::{Check, Goal};
use crate::digest::{Key, Sha256};
use crate::error::Result;
use crate::evaluate::{Judgement, Report, Verdict};

/// Only passes are kept, since what a failure means depends on the profile's own active build.
#[derive(Default)]
pub struct Proofs {
    rehashed: RefCell<HashMap<String, Check>>,
    passed: RefCell<HashMap<Sha256, Report>>,
}

impl Proofs {
    pub fn rehash(&self, id: &str, rehash: impl FnOnce() -> Result<Check>) -> Result<Check> {
        let known = self.rehashed.borrow().get(id).cloned();
        let check = known.map_or_else(rehash, Ok)?;
        self.rehashed.borrow_mut().extend((!check.blocks()).then(|| (id.into(), check.clone())));
        Ok(check)
    }

    pub fn judge(&self, id: &str, goal: &Goal, judge: impl FnOnce() -> Result<Judgement>) -> Result<Judgement> {
        let key = key(id, goal);
        let known = self.passed.borrow().get(&key).cloned();
        if let Some((proven, report)) = known.and_then(|report| Some((report.proven.clone()?, report))) {
            return Ok(Judgement { verdict: Verdict::Passed(proven.into()), report });
        }
        let judgement = judge()?;
        self.passed.borrow_mut().extend(judgement.report.proven.is_some().then(|| (key, judgement.report.clone())));
        Ok(judgement)
    }
}

fn key(id: &str, goal: &Goal) -> Sha256 {
    let flaws = goal.known_flaws.iter().flatten().map(|flaw| &flaw.detail);
    let key = Key::default().with(id).with(goal.backend).with(goal.proof).with(goal.host.fingerprint());
    let key =
        key.with_all(&goal.gpus).with_all(&goal.targets).with_all(&goal.require).with_all(&goal.excluded_orderings);
    let key = key.with_all(goal.preferred.iter().map(|plan| plan.label()));
    key.with(goal.known_flaws.is_some()).with_all(flaws).finish()
}
