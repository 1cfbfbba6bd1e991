//! A server's answers, and the distance between two of them. Baselines store these types as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::evidence::{Distance, Evidence, Source};
use super::question::Question;
use super::reading::{self, Reading};

/// docs/real-models.md gives the measurements behind these two limits.
const ANGLE_LIMIT: f64 = 0.01;
const SCORE_LIMIT: f64 = 0.15;
/// A near tie between experts can make one drafted token look unlikely on a sound build.
const UNLIKELY_TOKENS_LIMIT: f64 = 1.0;

pub type Answers = BTreeMap<Question, Answer>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    /// The question was answered, but the reply holds nothing to compare.
    Answered,
    /// The reply also had the form that was asked for.
    Parsed,
    Reading(Reading),
    Vectors(Vec<Vec<f32>>),
    Scores(Vec<f32>),
    /// How many of the tokens that were generated with drafts are very unlikely without them.
    UnlikelyTokens(usize),
    /// The models that a router offers, or the parts of a chat that its template keeps.
    Names(BTreeSet<String>),
}

/// How far a model's readings move when nothing changes but the rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    pub text: f64,
    pub image: f64,
}

/// The limits on how far two readings may lie apart.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub noise: Noise,
    /// Another backend, or the CPU, rounds so differently that the limits are doubled.
    pub is_across_devices: bool,
}

impl Answer {
    /// Returns whether this answer has every part that `earlier` had, whether or not the parts are right.
    pub fn covers(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Names(own), Self::Names(earlier)) => own.is_superset(earlier),
            (_, Self::Answered) => true,
            _ => std::mem::discriminant(self) == std::mem::discriminant(earlier),
        }
    }

    /// Returns the names of `earlier` that this answer lacks.
    pub fn lacking_names(&self, earlier: &Self) -> Vec<String> {
        match (self, earlier) {
            (Self::Names(own), Self::Names(earlier)) => earlier.difference(own).cloned().collect(),
            _ => Vec::new(),
        }
    }

    pub fn has_numbers(&self) -> bool {
        matches!(self, Self::Reading(_) | Self::Vectors(_) | Self::Scores(_))
    }

    pub fn reading(&self) -> Option<&Reading> {
        if let Self::Reading(reading) = self { Some(reading) } else { None }
    }

    /// Returns `false` if the answer holds NaN, a zero vector, or scores that are all the same.
    pub fn is_usable(&self) -> bool {
        match self {
            Self::Reading(reading) => !reading.has_lost_numbers(),
            Self::Vectors(vectors) => farthest_angle(vectors, vectors) <= ANGLE_LIMIT,
            Self::Scores(scores) => score_change(scores, scores) <= SCORE_LIMIT,
            _ => true,
        }
    }
}

impl Noise {
    /// Takes the noise of each reading in `answers` that shows any.
    #[must_use]
    pub fn updated(self, answers: &Answers) -> Self {
        Self {
            text: noise_in(answers, Question::Text).unwrap_or(self.text),
            image: noise_in(answers, Question::Image).unwrap_or(self.image),
        }
    }
}

impl Limits {
    /// Measures how far each of `answers` lies from the same answer in `others`. `from` says where `others` came from.
    pub fn distances(self, answers: &Answers, others: &Answers, from: Source) -> Vec<Evidence> {
        let widening = if self.is_across_devices { 2.0 } else { 1.0 };
        let mut evidence = Vec::new();
        for (&question, answer) in answers {
            let mut add = |value, limit, batch_size| {
                evidence.push(Evidence::Distance { question, from, batch_size, distance: Distance { value, limit } });
            };
            match (answer, others.get(&question)) {
                (Answer::Reading(own), Some(Answer::Reading(theirs))) => {
                    add(own.distance(theirs), reading::limit(self.noise_of(question)) * widening, None);
                    let widest = reading::WIDEST_LIMIT * widening;
                    if let Some((size, median)) = own.worst_batch_size(theirs).filter(|(_, median)| *median > widest) {
                        add(median, widest, Some(size));
                    }
                }
                (Answer::Vectors(own), Some(Answer::Vectors(theirs))) => {
                    add(farthest_angle(own, theirs), ANGLE_LIMIT, None)
                }
                (Answer::Scores(own), Some(Answer::Scores(theirs))) => {
                    add(score_change(own, theirs), SCORE_LIMIT, None)
                }
                (Answer::UnlikelyTokens(own), Some(Answer::UnlikelyTokens(theirs))) => {
                    add(own.saturating_sub(*theirs) as f64, UNLIKELY_TOKENS_LIMIT, None);
                }
                _ => {}
            }
        }
        evidence
    }

    /// The tokens after an image pass through the language model too, so they are at least as noisy as text.
    fn noise_of(self, question: Question) -> f64 {
        if question == Question::Image { self.noise.image.max(self.noise.text) } else { self.noise.text }
    }
}

/// Returns the distances that are over their limits.
pub fn too_far(evidence: &[Evidence]) -> Vec<Evidence> {
    evidence
        .iter()
        .filter(|one| matches!(one, Evidence::Distance { distance, .. } if !distance.is_near()))
        .cloned()
        .collect()
}

fn noise_in(answers: &Answers, question: Question) -> Option<f64> {
    answers.get(&question)?.reading()?.noise()
}

/// Returns the greatest cosine distance between a vector and its counterpart. Vectors that cannot be compared count as
/// 1.
fn farthest_angle(own: &[Vec<f32>], theirs: &[Vec<f32>]) -> f64 {
    if !own.iter().map(Vec::len).eq(theirs.iter().map(Vec::len)) {
        return 1.0;
    }
    let distances = own.iter().zip(theirs).map(|(a, b)| 1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt());
    // `min` also turns NaN into 1.
    distances.map(|distance| distance.min(1.0)).fold(0.0, f64::max)
}

fn dot(one: &[f32], other: &[f32]) -> f64 {
    one.iter().zip(other).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

/// Returns the greatest change of a score, as a share of the scores' range. Only scores that nearly tie can trade
/// places within the limit.
fn score_change(own: &[f32], theirs: &[f32]) -> f64 {
    if own.len() != theirs.len() {
        return 1.0;
    }
    let width = f64::from(range(own).max(range(theirs)));
    own.iter().zip(theirs).map(|(a, b)| (f64::from((a - b).abs()) / width).min(1.0)).fold(0.0, f64::max)
}

fn range(scores: &[f32]) -> f32 {
    scores.iter().copied().fold(f32::MIN, f32::max) - scores.iter().copied().fold(f32::MAX, f32::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distance(one: &Answer, other: &Answer, limits: Limits) -> Distance {
        let answers = |answer: &Answer| Answers::from([(Question::Text, answer.clone())]);
        match limits.distances(&answers(one), &answers(other), Source::Reference)[..] {
            [Evidence::Distance { distance, .. }] => distance,
            _ => panic!("there is not just one distance"),
        }
    }

    fn apart(one: &Answer, other: &Answer) -> f64 {
        distance(one, other, Limits::default()).value
    }

    #[test]
    fn the_limit_of_a_reading_is_doubled_across_devices() {
        let reading = Answer::Reading(Reading::default());
        let limit = |is_across_devices| {
            distance(&reading, &reading, Limits { noise: Noise { text: 0.125, image: 0.0 }, is_across_devices }).limit
        };
        assert_eq!([limit(false), limit(true)], [0.275, 0.55]);
    }

    #[test]
    fn vectors_go_by_their_direction_and_scores_by_their_range() {
        let vector = |values: &[f32]| Answer::Vectors(vec![values.into()]);
        let others = [&[2.0, 0.0][..], &[0.0, 1.0], &[1.0], &[0.0, 0.0], &[f32::NAN, 0.0]];
        assert_eq!(others.map(|other| apart(&vector(&[1.0, 0.0]), &vector(other))), [0.0, 1.0, 1.0, 1.0, 1.0]);
        let scores = |values: [f32; 3]| Answer::Scores(values.into());
        assert_eq!(
            [[0.0, 3.0, 8.0], [8.0, 4.0, 0.0]].map(|other| apart(&scores([0.0, 4.0, 8.0]), &scores(other))),
            [0.125, 1.0]
        );
        assert!(!scores([1.0; 3]).is_usable());
    }

    #[test]
    fn a_plainer_answer_does_not_cover_a_fuller_one() {
        assert!(Answer::Parsed.covers(&Answer::Answered) && !Answer::Answered.covers(&Answer::Parsed));
        assert!(!Answer::Answered.covers(&Answer::Reading(Reading::default())));
    }
}
