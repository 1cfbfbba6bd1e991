//! What a model expects after each token of a fixed text, and how far two runs' expectations lie apart.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::llama::{Mishap, Server};

const PASSAGE: &str = include_str!("passage.txt");
pub const POSITIONS: usize = 32;
const LIKELIEST: usize = 40;
/// Healthy runs lie within 0.07 of each other, and the mildest fault that was measured at 0.18.
const THRESHOLD: f64 = 0.12;

/// Both sides are given the same tokens, so that one near tie cannot send them apart.
#[derive(Clone, Default)]
pub struct Distributions {
    pub tokens: Vec<u64>,
    /// Tokens a second in the long prompt, and one at a time.
    pub rough_speed: Option<[f64; 2]>,
    positions: Vec<BTreeMap<u64, f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Distance(f64);

impl Distance {
    pub fn is_near(self) -> bool {
        self.0 <= THRESHOLD
    }
}

impl std::fmt::Display for Distance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.3}", self.0)
    }
}

/// About `count` tokens that end in prose. What comes before is its words in disorder, as a repeated text would be too
/// easy to foresee.
pub fn text(server: &mut Server, count: usize) -> Result<Vec<u64>, Mishap> {
    let (words, mut random) = (PASSAGE.split_whitespace().collect::<Vec<_>>(), Rng::with_seed(1));
    let filler = crate::text::join((0..count).filter_map(|_| random.choice(&words)), " ");
    let reply =
        server.ask("tokenize", &json!({"content": format!("{filler}\n\n{}", PASSAGE.trim()), "add_special": true}))?;
    let mut tokens: Vec<_> = reply["tokens"].as_array().into_iter().flatten().filter_map(Value::as_u64).collect();
    // The first may be the one that every text must start with.
    tokens.drain(tokens.len().min(1)..(tokens.len() + 1).saturating_sub(count.max(1)).max(tokens.len().min(1)));
    Ok(tokens)
}

impl Distributions {
    /// The first position follows a long prompt, and each later one a single token.
    pub fn read(server: &mut Server, tokens: Vec<u64>) -> Result<Self, Mishap> {
        let (mut positions, mut rates) = (Vec::new(), Vec::new());
        for end in tokens.len().saturating_sub(POSITIONS) + 1..=tokens.len() {
            // A sampled token that is half a character would be reported without its probabilities.
            let body = json!({"prompt": tokens[..end], "cache_prompt": true, "n_predict": 1, "n_probs": LIKELIEST, "grammar": "root ::= [a-z ]+", "temperature": 0});
            let reply = server.ask("completion", &body)?;
            rates.extend(reply["timings"]["prompt_per_second"].as_f64());
            let entries = reply["completion_probabilities"][0]["top_logprobs"].as_array().into_iter().flatten();
            positions.push(
                entries
                    .filter_map(|entry| {
                        Some((entry["id"].as_u64()?, entry["logprob"].as_f64().map_or(f64::NAN, f64::exp)))
                    })
                    .collect(),
            );
        }
        Ok(Self {
            tokens,
            rough_speed: rates.first().zip(rates.last()).map(|(first, last)| [*first, *last]),
            positions,
        })
    }

    /// Whether the server told them at all.
    pub fn is_told(&self) -> bool {
        self.positions.iter().filter(|position| !position.is_empty()).count() > self.positions.len() / 2
    }

    /// The median total variation. A near tie in expert routing moves single healthy positions.
    pub fn distance(&self, other: &Self) -> Option<Distance> {
        let variation = |(own, theirs): (&BTreeMap<u64, f64>, &BTreeMap<u64, f64>)| {
            let tokens: BTreeSet<_> = own.keys().chain(theirs.keys()).collect();
            let sum: f64 = tokens
                .into_iter()
                .map(|token| (own.get(token).unwrap_or(&0.0) - theirs.get(token).unwrap_or(&0.0)).abs())
                .sum();
            if sum.is_nan() { 1.0 } else { sum / 2.0 }
        };
        let mut distances: Vec<_> = self.positions.iter().zip(&other.positions).map(variation).collect();
        distances.sort_by(f64::total_cmp);
        distances.get(distances.len() / 2).copied().filter(|_| self.is_told() && other.is_told()).map(Distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(rows: [&[(u64, f64)]; 3]) -> Distributions {
        Distributions {
            tokens: Vec::new(),
            rough_speed: None,
            positions: rows.map(|row| row.iter().copied().collect()).into(),
        }
    }

    #[test]
    fn one_odd_position_is_no_difference_and_lost_numbers_are() {
        let (usual, odd, lost) = (&[(1, 0.75), (2, 0.25)][..], &[(3, 1.0)][..], &[(1, f64::NAN)][..]);
        let from_usual = |rows| of([usual; 3]).distance(&of(rows));
        assert_eq!(from_usual([usual, odd, usual]), Some(Distance(0.0)));
        assert_eq!(from_usual([&[(1, 0.5), (2, 0.5)]; 3]), Some(Distance(0.25)));
        assert_eq!(
            [from_usual([odd; 3]), from_usual([lost; 3]), from_usual([&[]; 3])],
            [Some(Distance(1.0)), Some(Distance(1.0)), None]
        );
    }
}
