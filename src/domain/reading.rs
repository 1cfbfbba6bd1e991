//! A reading holds the probabilities that a model gives after each token of a fixed text.
//!
//! The distance between two readings is the mean total variation over their positions. Sound builds round differently,
//! and how much that matters depends on the model. So the limit is a multiple of the model's noise, which is the
//! distance between reading one token at a time and reading in batches. docs/real-models.md has the measurements.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

const TIMES_THE_NOISE: f64 = 2.2;
const NARROWEST_LIMIT: f64 = 0.05;
pub const WIDEST_LIMIT: f64 = 0.3;
/// Each batch size is read at this many positions, so that its median ignores one near tie between experts.
pub const POSITIONS_OF_A_SIZE: usize = 3;

/// The probabilities of the likeliest tokens at one position. It is stored as `TOKEN:PROBABILITY` words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Distribution(pub BTreeMap<u32, f32>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Entry `n` follows the first `n` tokens of the reply, which were read one at a time.
    pub singly: Vec<Distribution>,
    pub batched: Vec<BatchEnd>,
}

/// The last position of a batch, which is the only one that a server reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchEnd {
    pub size: usize,
    pub position: usize,
    pub distribution: Distribution,
}

/// Returns the greatest distance at which two readings of a model with this noise count as the same.
pub fn limit(noise: f64) -> f64 {
    (noise * TIMES_THE_NOISE).clamp(NARROWEST_LIMIT, WIDEST_LIMIT)
}

impl Distribution {
    /// Returns the total variation distance. A number that is not finite counts as the greatest difference.
    fn distance(&self, other: &Self) -> f64 {
        let tokens: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let mut sum = 0.0;
        for token in tokens {
            sum += f64::from(self.0.get(token).unwrap_or(&0.0) - other.0.get(token).unwrap_or(&0.0)).abs();
        }
        if sum.is_finite() { sum / 2.0 } else { 1.0 }
    }
}

impl Reading {
    /// Only the positions that both readings have are compared, since the CPU may not finish them all.
    pub fn distance(&self, other: &Self) -> f64 {
        let singly: Vec<_> = self.singly.iter().zip(&other.singly).map(|(own, theirs)| own.distance(theirs)).collect();
        let batched: Vec<_> = self.batch_distances(other).into_values().flatten().collect();
        mean(&singly).max(mean(&batched))
    }

    /// Returns the batch size that lies farthest from `other`, with its median distance. One broken kernel would vanish
    /// in the mean.
    pub fn worst_batch_size(&self, other: &Self) -> Option<(usize, f64)> {
        let mut medians = Vec::new();
        for (size, distances) in self.batch_distances(other) {
            medians.extend(super::speed::median(distances).map(|median| (size, median)));
        }
        medians.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// Returns `None` if the batches gave the very same numbers, which says nothing about how the model takes rounding.
    pub fn noise(&self) -> Option<f64> {
        let noise = self.distance(&self.without_batches());
        (noise > 1e-6).then_some(noise)
    }

    #[must_use]
    pub fn without_batches(&self) -> Self {
        Self { singly: self.singly.clone(), batched: Vec::new() }
    }

    pub fn has_lost_numbers(&self) -> bool {
        let mut distributions = self.singly.iter().chain(self.batched.iter().map(|end| &end.distribution));
        distributions.any(|distribution| distribution.0.values().any(|probability| !probability.is_finite()))
    }

    /// Each batch is compared with the same batch of `other`, or else with the same position read singly.
    /// A size is left out unless all of its positions can be compared.
    fn batch_distances(&self, other: &Self) -> BTreeMap<usize, Vec<f64>> {
        let mut distances = BTreeMap::<_, Vec<_>>::new();
        for end in &self.batched {
            let same_batch =
                other.batched.iter().find(|theirs| (theirs.size, theirs.position) == (end.size, end.position));
            if let Some(theirs) = same_batch.map(|theirs| &theirs.distribution).or(other.singly.get(end.position)) {
                distances.entry(end.size).or_default().push(end.distribution.distance(theirs));
            }
        }
        distances.retain(|_, distances| distances.len() >= POSITIONS_OF_A_SIZE);
        distances
    }
}

/// Plans passes over a reply of `length` tokens that read each size often enough. Each pass is a list of batch sizes.
pub fn passes(sizes: &[usize], length: usize) -> Vec<Vec<usize>> {
    let mut passes: Vec<Vec<usize>> = Vec::new();
    for _ in 0..POSITIONS_OF_A_SIZE {
        for &size in sizes.iter().filter(|size| **size < length) {
            match passes.iter_mut().find(|pass| pass.iter().sum::<usize>() + size < length) {
                Some(pass) => pass.push(size),
                None => passes.push(vec![size]),
            }
        }
    }
    passes
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

impl From<Distribution> for String {
    fn from(distribution: Distribution) -> Self {
        crate::text::join(distribution.0.iter().map(|(token, probability)| format!("{token}:{probability:.3e}")), " ")
    }
}

impl TryFrom<String> for Distribution {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.split_whitespace().map(parse_entry).collect::<Option<_>>().map(Self).ok_or("expected TOKEN:PROBABILITY")
    }
}

fn parse_entry(word: &str) -> Option<(u32, f32)> {
    let (token, probability) = word.split_once(':')?;
    Some((token.parse().ok()?, probability.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sure_of(token: u32) -> Distribution {
        Distribution([(token, 1.0)].into())
    }

    /// A reading that expects token 0 throughout, except at the ends of the batches for which `is_wrong`.
    fn reading(is_wrong: impl Fn(usize, usize) -> bool) -> Reading {
        let mut batched = Vec::new();
        for size in 2..=16 {
            for round in 0..POSITIONS_OF_A_SIZE {
                batched.push(BatchEnd {
                    size,
                    position: size + round,
                    distribution: sure_of(is_wrong(size, round).into()),
                });
            }
        }
        Reading { singly: vec![sure_of(0); 128], batched }
    }

    #[test]
    fn one_broken_batch_size_shows_and_one_odd_position_does_not() {
        let sound = reading(|_, _| false);
        assert_eq!(reading(|size, _| size == 8).worst_batch_size(&sound), Some((8, 1.0)));
        assert_eq!(reading(|size, _| size == 8).worst_batch_size(&sound.without_batches()), Some((8, 1.0)));
        let near_tie = reading(|size, round| (size, round) == (8, 1));
        assert_eq!(near_tie.worst_batch_size(&sound).map(|(_, median)| median), Some(0.0));
        assert!(near_tie.distance(&sound) < NARROWEST_LIMIT);
    }

    #[test]
    fn the_limit_follows_the_noise_within_bounds() {
        assert_eq!([0.0, 0.125, 0.5].map(limit), [0.05, 0.275, 0.3]);
        assert_eq!(reading(|_, _| false).noise(), None);
        assert_eq!(reading(|_, round| round == 0).noise(), Some(1.0 / 3.0));
    }

    #[test]
    fn a_reading_that_was_cut_short_is_compared_as_far_as_it_got_and_a_lost_number_is_far() {
        let short = Reading { singly: vec![sure_of(0), sure_of(1)], batched: Vec::new() };
        assert_eq!(reading(|_, _| false).distance(&short), 0.5);
        let lost = Reading { singly: vec![Distribution([(0, f32::NAN)].into())], batched: Vec::new() };
        assert!(lost.has_lost_numbers() && lost.distance(&lost) == 1.0);
    }

    #[test]
    fn the_passes_read_each_size_that_fits_three_times() {
        let passes = passes(&[2, 3, 16, 40], 32);
        let mut sizes = passes.concat();
        sizes.sort_unstable();
        assert_eq!(sizes, [2, 2, 2, 3, 3, 3, 16, 16, 16]);
        assert!(passes.iter().all(|pass| pass.iter().sum::<usize>() < 32));
    }
}
