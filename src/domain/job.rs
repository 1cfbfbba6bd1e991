//! Works out how long a job takes. One way of running it beats another if it needs 5% less time.

use super::script::Job;
use super::speed::{self, Metric, Speeds};

pub const USUAL_JOB: Job = Job { prompt: 2048, generated: 256 };
/// A contender must need this much less time.
const LEAST_SAVING: f64 = 0.05;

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

#[cfg(test)]
mod tests {
    use super::*;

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
