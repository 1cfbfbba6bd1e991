//! A profile's workloads, and what a bisection has learnt so far.

use super::format::{self, Bisection, Version, Workloads, each};
use super::{BISECTION, Store, StoreLock, WORKLOADS};
use crate::bisection::{Mark, Step};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::folder::delete;
use crate::hint::Hint;
use crate::workload::Workload;

impl Store {
    /// A damaged list is an error, as going on without it would leave the user's work unguarded.
    pub fn workloads(&self) -> Result<Vec<Workload>> {
        let path = self.desk().join(WORKLOADS);
        match format::read::<Workloads>(&path)? {
            Some(stored) => Ok(each(stored.workloads)),
            None if path.exists() => {
                Err(Error::needs_user(Cause::DAMAGED_RECEIPT, format!("`{}` is damaged", path.display()))
                    .hint(Hint::AddWorkloadsAgain))
            }
            None => Ok(Vec::new()),
        }
    }

    pub fn write_workloads(&self, lock: &StoreLock, workloads: Vec<Workload>) -> Result<()> {
        self.make_profile(lock)?;
        self.shut_out_first_release(lock)?;
        self.write(&self.desk().join(WORKLOADS), &Workloads { workloads: each(workloads) }, Version::Second)
    }

    /// The steps of an unfinished bisection with the same `key`.
    pub fn bisection(&self, key: Sha256) -> Result<Vec<Step>> {
        let steps = format::read::<Bisection>(&self.home.join(BISECTION))?
            .filter(|stored| stored.key == key)
            .map(|stored| stored.steps);
        let step = |(tag, word, cause, detail): (_, String, _, _)| {
            let mark = match (word.as_str(), cause) {
                ("good", _) => Mark::Good,
                ("bad", Some(cause)) => Mark::Bad(cause),
                _ => Mark::Skipped,
            };
            Step { tag, mark, detail }
        };
        Ok(steps.into_iter().flatten().map(step).collect())
    }

    /// With no steps, it is over.
    pub fn write_bisection(&self, _: &StoreLock, key: Sha256, steps: &[Step]) -> Result<()> {
        let stored = |step: &Step| {
            let (word, cause) = match &step.mark {
                Mark::Good => ("good", None),
                Mark::Bad(cause) => ("bad", Some(cause.clone())),
                Mark::Skipped => ("skipped", None),
            };
            (step.tag.clone(), word.into(), cause, step.detail.clone())
        };
        let path = self.home.join(BISECTION);
        if steps.is_empty() {
            delete(&path);
            return Ok(());
        }
        self.write(&path, &Bisection { key, steps: steps.iter().map(stored).collect() }, Version::Second)
    }
}
