//! What timings say. Noise only ever slows a run, so each turn is judged by its best.

use std::collections::BTreeMap;

use crate::domain::baseline::{Metric, Speeds};
use crate::domain::evidence::Evidence;

/// A trial that takes less can fall wholly within another program's burst of work.
const BRIEF_SECONDS: f64 = 20.0;
/// Runs that lie this close had the machine to themselves.
const QUIET: f64 = 0.1;
/// Under this share of its own speed, the baseline's build shows that the machine is in no state to time anything.
const LEAST_OF_WITNESS: f64 = 0.6;

/// The timed runs of one server start.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub runs: BTreeMap<Metric, Vec<f64>>,
    /// The share of the time that the server spent waiting for a CPU.
    pub waiting: f64,
}

/// What a candidate is held to.
pub struct Standard<'a> {
    pub best: &'a Speeds,
    /// What the witness does on a good day.
    pub own: &'a Speeds,
    /// The share of speed that may be lost.
    pub allowance: f64,
    /// How long a whole trial takes.
    pub seconds: f64,
}

impl Standard<'_> {
    /// After this many turns of the candidate, the timing stays unclear.
    pub fn most_turns(&self) -> usize {
        if self.is_brief() { 9 } else { 5 }
    }

    fn is_brief(&self) -> bool {
        self.seconds < BRIEF_SECONDS
    }
}

#[derive(Debug, PartialEq)]
pub enum Timing {
    /// The candidate's speeds, as they would be on a good day.
    AsFast(Speeds),
    Slower(Vec<Evidence>),
    WitnessSlow(Evidence),
    /// More turns on these may tell.
    Unclear(Vec<Metric>),
}

impl Turn {
    pub fn best(&self) -> Speeds {
        self.runs.iter().filter_map(|(metric, runs)| Some((*metric, runs.iter().copied().reduce(f64::max)?))).collect()
    }

    pub fn was_hindered(&self) -> bool {
        self.waiting > 0.3
    }

    /// A rate that is not a usable number is no run.
    pub fn add(&mut self, metric: Metric, rate: Option<f64>) {
        if let Some(rate) = rate.filter(|rate| rate.is_normal() && *rate > 0.0) {
            self.runs.entry(metric).or_default().push(rate);
        }
    }
}

/// The turns alternated, starting with the candidate's.
pub fn compare(standard: &Standard, witness: &[Turn], candidate: &[Turn]) -> Timing {
    let (mut speeds, mut slower, mut unclear, mut witness_slow) = (Speeds::new(), Vec::new(), Vec::new(), None);
    for (&metric, &best) in standard.best {
        let (theirs, own) = (Series::of(witness, metric), Series::of(candidate, metric));
        let usual = standard.own.get(&metric).copied().unwrap_or(best);
        // What the witness does tonight scales the best speed. One slow turn of its own must not lower the bar.
        let tonight = theirs.top() / usual;
        let scale = if theirs.len() >= 2 && tonight >= LEAST_OF_WITNESS { tonight.min(1.0) } else { 1.0 };
        // Nor must one lucky turn raise it.
        let expected = (best * scale).max(theirs.bests.get(theirs.len() / 2).copied().unwrap_or(0.0));
        let least = expected * (1.0 - standard.allowance);
        if own.top() >= least {
            speeds.insert(metric, (own.top() / scale).min(best).max(own.top()));
        } else if tonight < LEAST_OF_WITNESS && theirs.len() >= if standard.is_brief() { 6 } else { 2 } {
            witness_slow = Some(Evidence::WitnessSlow { metric, best: usual, now: theirs.top() });
        } else if tonight >= LEAST_OF_WITNESS
            && shows_loss(&own, &theirs, least / theirs.top(), tonight, standard.is_brief())
        {
            slower.push(Evidence::Speed { metric, baseline: expected, now: own.top() });
        } else {
            unclear.push(metric);
        }
    }
    match witness_slow {
        _ if !slower.is_empty() => Timing::Slower(slower),
        Some(evidence) => Timing::WitnessSlow(evidence),
        None if unclear.is_empty() => Timing::AsFast(speeds),
        None => Timing::Unclear(unclear),
    }
}

/// Whether every turn of the candidate is under `share` of the witness's, and not for want of a CPU.
fn shows_loss(own: &Series, theirs: &Series, share: f64, tonight: f64, is_brief: bool) -> bool {
    let is_calm = own.is_quiet && theirs.is_quiet && tonight >= 1.0 - QUIET;
    // A busy neighbour on the same core takes up to half, and leaves no trace in the figures.
    let may_be_neighbour = is_brief && own.top() > theirs.top() / 2.0;
    let turns = if may_be_neighbour {
        7
    } else if is_calm {
        3
    } else {
        4
    };
    let has_enough = own.len() >= turns && theirs.len() >= turns - 1;
    // With enough of them, the witness's slowest turn is set aside.
    let usual = |sorted: &[f64]| sorted[usize::from(sorted.len() >= 3)];
    let is_under = |own: &[f64], theirs: &[f64]| own[own.len() - 1] < usual(theirs) * share;
    has_enough && is_under(&own.bests, &theirs.bests) && is_under(&own.unhindered, &theirs.unhindered)
}

/// One speed in each turn, sorted.
struct Series {
    bests: Vec<f64>,
    /// As they might have been with a CPU always free.
    unhindered: Vec<f64>,
    is_quiet: bool,
}

impl Series {
    fn of(turns: &[Turn], metric: Metric) -> Self {
        let bests = || turns.iter().filter_map(|turn| Some((*turn.best().get(&metric)?, turn.waiting.min(0.9))));
        let mut runs = turns.iter().filter_map(|turn| turn.runs.get(&metric));
        Self {
            bests: sorted(bests().map(|(speed, _)| speed)),
            unhindered: sorted(bests().map(|(speed, waiting)| speed / (1.0 - waiting))),
            is_quiet: runs.all(|runs| spread(&sorted(runs.iter().copied())) <= QUIET),
        }
    }

    fn len(&self) -> usize {
        self.bests.len()
    }

    fn top(&self) -> f64 {
        self.bests.last().copied().unwrap_or(0.0)
    }
}

/// The median of all runs, and the widest spread of the short speeds.
pub fn summary(turns: &[Turn]) -> (Speeds, f64) {
    let mut runs = BTreeMap::<_, Vec<f64>>::new();
    turns.iter().flat_map(|turn| &turn.runs).for_each(|(metric, rates)| runs.entry(*metric).or_default().extend(rates));
    runs.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let short = runs.iter().filter(|(metric, _)| !matches!(metric, Metric::DeepPrompt | Metric::DeepGeneration));
    let medians = runs.iter().filter_map(|(metric, rates)| Some((*metric, *rates.get(rates.len() / 2)?)));
    (medians.collect(), short.map(|(_, rates)| spread(rates)).fold(0.0, f64::max))
}

/// The range of the middle half, over the median.
fn spread(sorted: &[f64]) -> f64 {
    let quarter = sorted.len() / 4;
    sorted.get(sorted.len() / 2).map_or(0.0, |median| (sorted[sorted.len() - 1 - quarter] - sorted[quarter]) / median)
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The best speed is 100. Turns are parted by `|`, each number is a run, and `w` marks a turn that waited for a CPU.
    fn timing(seconds: f64, witness: &str, candidate: &str) -> &'static str {
        let turn = |text: &str| Turn {
            runs: [(Metric::Generation, text.split_whitespace().filter_map(|rate| rate.parse().ok()).collect())].into(),
            waiting: if text.contains('w') { 0.5 } else { 0.0 },
        };
        let turns = |text: &str| text.split('|').filter(|text| !text.is_empty()).map(turn).collect::<Vec<_>>();
        let best = [(Metric::Generation, 100.0)].into();
        match compare(
            &Standard { best: &best, own: &best, allowance: 0.15, seconds },
            &turns(witness),
            &turns(candidate),
        ) {
            Timing::AsFast(_) => "as fast",
            Timing::Slower(_) => "slower",
            Timing::WitnessSlow(_) => "witness slow",
            Timing::Unclear(_) => "unclear",
        }
    }

    #[test]
    fn only_a_loss_that_returns_in_every_turn_is_slower() {
        for (witness, candidate, expected) in [
            ("", "90 40", "as fast"),
            ("", "50 50", "unclear"),
            ("100 99|98 99", "50 50|51 50|50 50", "slower"),
            ("100 99|98 99", "50 50|97 60", "as fast"),
            ("100 99|98 99", "50 30|60 40|50 50", "unclear"),
            ("100 99|98 99", "50 50 w|51 50 w|50 50 w", "unclear"),
            ("40", "40|40", "unclear"),
            ("40|100|99", "40|40|40|40", "slower"),
            ("70|71", "70|69", "as fast"),
            ("70|71|70", "40|40|40|40", "slower"),
            ("50|55", "50|50", "witness slow"),
            ("200", "100|100", "unclear"),
            ("130|100|99", "98|97|98", "as fast"),
        ] {
            assert_eq!(timing(60.0, witness, candidate), expected, "{witness} against {candidate}");
        }
    }

    #[test]
    fn brief_trials_need_more_turns_unless_the_loss_is_gross() {
        for (witness, candidate, expected) in [
            ("100|100", "65|65|65", "unclear"),
            ("100|100|100|100|100|100", "65|65|65|65|65|65|65", "slower"),
            ("100|100", "40|40|40", "slower"),
            ("50|55", "50|50", "unclear"),
        ] {
            assert_eq!(timing(2.0, witness, candidate), expected, "{witness} against {candidate}");
        }
    }
}
