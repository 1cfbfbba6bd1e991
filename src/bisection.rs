//! The search for the first bad release: what is known, and which to try next.

use crate::cause::Cause;
use crate::publisher::Tag;

#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Good,
    Bad(Cause),
    /// It has no build, or fails in some other way.
    Skipped,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub tag: Tag,
    pub mark: Mark,
    pub detail: String,
}

/// The places of the last good and the first bad release, and of those between that are still to be tried.
pub struct Range {
    pub good: usize,
    pub bad: usize,
    open: Vec<usize>,
}

impl Range {
    /// `tags` run from the good release to the bad one.
    pub fn of(tags: &[Tag], steps: &[Step]) -> Self {
        let mark = |place: usize| steps.iter().find(|step| step.tag == tags[place]).map(|step| &step.mark);
        let bad = (0..tags.len()).find(|place| matches!(mark(*place), Some(Mark::Bad(_)))).unwrap_or(tags.len() - 1);
        let good = (0..bad).rfind(|place| mark(*place) == Some(&Mark::Good)).unwrap_or(0);
        Self { good, bad, open: (good + 1..bad).filter(|place| mark(*place).is_none()).collect() }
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
            let (first_bad, mut steps) = (1 + first_bad.index(tags.len() - 1), Vec::new());
            let foretold = Range::of(&tags, &steps).steps_left() as usize;
            while let Some(place) = Range::of(&tags, &steps).next() {
                let mark = if place < first_bad { Mark::Good } else { Mark::Bad(Cause::SLOWER) };
                steps.push(Step { tag: tags[place].clone(), mark: if is_there[place] { mark } else { Mark::Skipped }, detail: String::new() });
            }
            let Range { good, bad, .. } = Range::of(&tags, &steps);
            prop_assert!(good < first_bad && first_bad <= bad && !is_there[good + 1..bad].contains(&true));
            prop_assert!(is_there.contains(&false) || steps.len() <= foretold);
        }
    }
}
