//! Works out how long a job takes, and which of two ways of running it is faster.
//!
//! Other programs change a machine's speed from run to run, so a gain counts only if it stands clear of that:
//!
//! - The contender's slowest run must beat the fastest run of the best so far.
//! - The contender must need 5% less time in the median pair.
//! - Four pairs are enough if each side's runs are within 5% of each other. Otherwise it takes six.

use itertools::Itertools;

use super::script::Job;
use super::speed::{self, Metric, Speeds};

pub const USUAL_JOB: Job = Job { prompt: 2048, generated: 256 };
/// A contender must need this much less time.
const LEAST_SAVING: f64 = 0.05;
const PAIRS_WHEN_STEADY: usize = 4;
/// By chance alone, all six runs of one side beat all six of the other once in 924 contests.
const PAIRS_WHEN_UNSTEADY: usize = 6;

/// Returns the seconds for the job at these speeds. A model that embeds or reranks has only the prompt to read.
pub fn seconds(job: Job, speeds: &Speeds) -> f64 {
    let mut seconds = 0.0;
    for (metric, speed) in speeds {
        match metric {
            Metric::Prompt | Metric::Embedding | Metric::Reranking => seconds += job.prompt as f64 / speed,
            Metric::Generation => seconds += job.generated as f64 / speed,
            _ => {}
        }
    }
    seconds
}

/// The seconds that the best so far and a contender needed for the job in one pair of runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub best: f64,
    pub contender: f64,
}

impl Times {
    pub fn speedup(self) -> f64 {
        self.best / self.contender
    }

    pub fn is_gain(self) -> bool {
        self.contender <= self.best * (1.0 - LEAST_SAVING) && self.contender > 0.0
    }

    /// Returns the pair with the median speedup.
    pub fn median(pairs: &[Self]) -> Option<Self> {
        let middle = speed::median(pairs.iter().map(|times| times.speedup()).collect())?;
        pairs
            .iter()
            .copied()
            .filter(|times| times.speedup() <= middle)
            .max_by(|one, other| one.speedup().total_cmp(&other.speedup()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contest {
    Won,
    Lost,
    NeedsAnotherPair,
}

/// Decides a contest from the pairs that have run so far.
pub fn decide(pairs: &[Times]) -> Contest {
    let best = fastest_and_slowest(pairs.iter().map(|times| times.best));
    let contender = fastest_and_slowest(pairs.iter().map(|times| times.contender));
    let (Some(best), Some(contender)) = (best, contender) else { return Contest::Lost };
    if contender.slowest >= best.fastest {
        return Contest::Lost;
    }
    let needed_pairs = if best.is_steady() && contender.is_steady() { PAIRS_WHEN_STEADY } else { PAIRS_WHEN_UNSTEADY };
    let small_gains = pairs.iter().filter(|times| !times.is_gain()).count();
    if small_gains * 2 >= needed_pairs {
        Contest::Lost
    } else if pairs.len() < needed_pairs {
        Contest::NeedsAnotherPair
    } else {
        Contest::Won
    }
}

/// The least and the most seconds that one side needed.
struct Spread {
    fastest: f64,
    slowest: f64,
}

impl Spread {
    fn is_steady(&self) -> bool {
        self.fastest >= self.slowest * (1.0 - LEAST_SAVING)
    }
}

fn fastest_and_slowest(seconds: impl Iterator<Item = f64>) -> Option<Spread> {
    let (fastest, slowest) = seconds.minmax().into_option()?;
    Some(Spread { fastest, slowest })
}

#[cfg(test)]
mod tests {
    use proptest::strategy::{Strategy, ValueTree};
    use proptest::test_runner::TestRunner;

    use super::*;

    /// Runs a contest in which `slowdown` says how much other programs stretch each run.
    fn wins(contender: f64, mut slowdown: impl FnMut() -> f64) -> bool {
        let mut pairs = Vec::new();
        loop {
            pairs.push(Times { best: slowdown(), contender: contender * slowdown() });
            match decide(&pairs) {
                Contest::NeedsAnotherPair => {}
                decided => return decided == Contest::Won,
            }
        }
    }

    #[test]
    fn a_changing_load_hardly_ever_lets_an_equal_contender_win_and_does_not_hide_a_large_gain() {
        let mut runner = TestRunner::deterministic();
        for most in [1.02_f64, 1.1, 1.3, 2.0] {
            let mut slowdown = || (1.0..most).new_tree(&mut runner).unwrap().current();
            let equal_wins = (0..5000).filter(|_| wins(1.0, &mut slowdown)).count();
            assert!(equal_wins <= 25, "{equal_wins} wins when runs take up to {most} times as long");
            assert!((0..100).all(|_| wins(0.45, &mut slowdown)));
        }
    }

    #[test]
    fn a_job_counts_its_prompt_and_what_it_generates() {
        let speeds = [
            (Metric::Prompt, 1024.0),
            (Metric::Generation, 256.0),
            (Metric::DeepPrompt, 1.0),
            (Metric::AcceptedDrafts, 0.0),
        ];
        assert_eq!(seconds(USUAL_JOB, &speeds.into()), 3.0);
        assert_eq!([95.0, 96.0].map(|contender| Times { best: 100.0, contender }.is_gain()), [true, false]);
    }
}
