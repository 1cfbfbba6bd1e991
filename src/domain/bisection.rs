//! The state of a search for the first bad release, and the choice of the release to try next.

use serde::{Deserialize, Serialize};

use crate::error::Cause;
use crate::publisher::Tag;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Good,
    Bad(Stage, Cause),
    /// The release has no build, or fails in an unrelated way.
    Skipped,
}

/// The stage at which a release failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Checks,
    Test,
    Speed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graded {
    pub tag: Tag,
    pub grade: Grade,
    pub detail: String,
}

impl Grade {
    pub fn stage(&self) -> Option<Stage> {
        if let Self::Bad(stage, _) = self { Some(*stage) } else { None }
    }
}

/// The indexes of the last good release, of the first bad one, and of those in between that are still to be tried.
pub struct Range {
    pub good: usize,
    pub bad: usize,
    open: Vec<usize>,
}

impl Range {
    /// `tags` run from the good release to the bad one.
    pub fn of(tags: &[Tag], steps: &[Graded]) -> Self {
        let grade = |place: usize| steps.iter().find(|step| step.tag == tags[place]).map(|step| &step.grade);
        let bad = (0..tags.len()).find(|place| matches!(grade(*place), Some(Grade::Bad(..)))).unwrap_or(tags.len() - 1);
        let good = (0..bad).rfind(|place| grade(*place) == Some(&Grade::Good)).unwrap_or(0);
        Self { good, bad, open: (good + 1..bad).filter(|place| grade(*place).is_none()).collect() }
    }

    pub fn next(&self) -> Option<usize> {
        self.open.get(self.open.len() / 2).copied()
    }

    pub fn steps_left(&self) -> u32 {
        usize::BITS - self.open.len().leading_zeros()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(300))]

        #[test]
        fn it_ends_beside_the_break_within_the_steps_that_it_foretold(is_there in prop::collection::vec(prop::bool::weighted(0.8), 2..70), first_bad: prop::sample::Index) {
            let tags: Vec<_> = (0..is_there.len() as u64).map(|number| Tag::of_build(Some(number))).collect();
            let first_bad = 1 + first_bad.index(tags.len() - 1);
            let mut steps = Vec::new();
            let foretold = Range::of(&tags, &steps).steps_left() as usize;
            while let Some(place) = Range::of(&tags, &steps).next() {
                let grade = if place < first_bad { Grade::Good } else { Grade::Bad(Stage::Speed, Cause::SLOWER) };
                steps.push(Graded { tag: tags[place].clone(), grade: if is_there[place] { grade } else { Grade::Skipped }, detail: String::new() });
            }
            let Range { good, bad, .. } = Range::of(&tags, &steps);
            prop_assert!(good < first_bad && first_bad <= bad && !is_there[good + 1..bad].contains(&true));
            prop_assert!(is_there.contains(&false) || steps.len() <= foretold);
        }
    }
}
