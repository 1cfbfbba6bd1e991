//! Remembers the checks that have passed during one `update --all`, so that a build which profiles share is proven
//! once.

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
        if let Some(known) = self.rehashed.borrow().get(id) {
            return Ok(known.clone());
        }
        let check = rehash()?;
        if !check.blocks() {
            self.rehashed.borrow_mut().insert(id.into(), check.clone());
        }
        Ok(check)
    }

    pub fn judge(&self, id: &str, goal: &Goal, judge: impl FnOnce() -> Result<Judgement>) -> Result<Judgement> {
        let key = key(id, goal);
        if let Some(report) = self.passed.borrow().get(&key)
            && let Some(proven) = report.proven.clone()
        {
            return Ok(Judgement { verdict: Verdict::Passed(proven.into()), report: report.clone() });
        }
        let judgement = judge()?;
        if judgement.report.proven.is_some() {
            self.passed.borrow_mut().insert(key, judgement.report.clone());
        }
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
