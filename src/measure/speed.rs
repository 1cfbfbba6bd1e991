//! What timings say. Noise only ever slows a run, so each turn is judged by its best.

use crate::checks::model::Speed;

/// The runs of one server start.
pub type Turn = Vec<Speed>;

pub const MOST_ROUNDS: usize = 4;
/// Runs that lie this close had the machine to themselves.
const QUIET: f64 = 0.1;
const METRICS: [(&str, Metric); 2] = [("prompt", |speed| speed.prompt), ("generation", |speed| speed.generated)];
type Metric = fn(&Speed) -> f64;

#[derive(Debug, PartialEq)]
pub enum Finding {
    AsFast(String),
    Slower(String),
    /// Another round may tell.
    Unclear(String),
}

/// The turns alternated. `allowed` is the share of speed that may be lost.
pub fn compare(reference: &[Turn], candidate: &[Turn], allowed: f64) -> Finding {
    if candidate.is_empty() || reference.iter().chain(candidate).any(Vec::is_empty) {
        return Finding::Unclear("the server tells no timings".into());
    }
    let (mut told, mut slower, mut is_clear) = (Vec::new(), Vec::new(), true);
    for (name, metric) in METRICS {
        let bests = |turns: &[Turn]| sorted(turns.iter().map(|turn| turn.iter().map(metric).fold(0.0, f64::max)));
        let is_quiet = |turns: &[Turn]| turns.iter().all(|turn| spread(&sorted(turn.iter().map(metric))) <= QUIET);
        let (before, after) = (bests(reference), bests(candidate));
        let (best_before, best_after) = (before[before.len() - 1], after[after.len() - 1]);
        let words = format!("{name} at {best_after:.1} tokens a second against {best_before:.1}");
        let rounds_needed = if is_quiet(reference) && is_quiet(candidate) { 2 } else { 3 };
        // All but one of the reference's turns must show it, and with only two, both.
        let usual_before = before[usize::from(before.len() > 2)];
        if candidate.len() >= rounds_needed && best_after < usual_before * (1.0 - allowed) {
            slower.push(words.clone());
        }
        // One disturbed turn of the reference would let a slow build through.
        is_clear &= best_after >= best_before * (1.0 - allowed)
            && (is_quiet(reference) || reference.len() > 1 || allowed > 0.5);
        told.push(words);
    }
    match () {
        () if !slower.is_empty() => Finding::Slower(slower.join(", and ")),
        () if is_clear => Finding::AsFast(told.join(", and ")),
        () => Finding::Unclear(told.join(", and ")),
    }
}

/// The median of all runs, and the wider of the two speeds' spreads.
pub fn summary(turns: &[Turn]) -> Option<(Speed, f64)> {
    let [prompt, generated] = METRICS.map(|(_, metric)| sorted(turns.iter().flatten().map(metric)));
    let median = |values: &[f64]| values.get(values.len() / 2).copied();
    Some((Speed { prompt: median(&prompt)?, generated: median(&generated)? }, spread(&prompt).max(spread(&generated))))
}

/// For 2,048 tokens of prompt and 256 generated.
pub fn seconds(speed: Speed) -> f64 {
    2048.0 / speed.prompt + 256.0 / speed.generated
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

    /// Turns are parted by `|`, and each number is a run's speed of generation.
    fn finding(reference: &str, candidate: &str) -> &'static str {
        let run = |rate: &str| Speed { prompt: 1.0, generated: rate.parse().unwrap() };
        let turns =
            |text: &str| text.split('|').map(|turn| turn.split_whitespace().map(run).collect()).collect::<Vec<_>>();
        match compare(&turns(reference), &turns(candidate), 0.15) {
            Finding::AsFast(_) => "as fast",
            Finding::Slower(_) => "slower",
            Finding::Unclear(_) => "unclear",
        }
    }

    #[test]
    fn only_a_loss_that_returns_in_every_turn_is_slower() {
        for (reference, candidate, expected) in [
            ("100 99", "90 40", "as fast"),
            ("100 99", "50 50", "unclear"),
            ("100 99|98 99", "50 50|51 50", "slower"),
            ("100 99|98 99", "50 50|97 60", "as fast"),
            ("100 99|98 99", "50 30|60 40", "unclear"),
            ("100 70|50 40|99 60", "50 30|52 40|49 20", "slower"),
            ("100 99|70 70|71 70|70 69", "70 70|70 71|69 70|70 70", "unclear"),
            ("55 40", "50 50", "unclear"),
            ("100", "", "unclear"),
        ] {
            assert_eq!(finding(reference, candidate), expected, "{reference} against {candidate}");
        }
    }
}
