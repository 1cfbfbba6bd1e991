//! What a server is asked, what it answers, and how far two answers lie apart. Baselines store these as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// In the order in which they are asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Text,
    FollowUp,
    Embeddings,
    Reranking,
    Routing,
    Chat,
    Stream,
    ToolCall,
    JsonSchema,
    Image,
    Page,
    Models,
    DeepText,
    Check,
}

pub type Answers = BTreeMap<Question, Answer>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    /// It was answered, with nothing that could be compared.
    Answered,
    /// The reply also had the form that was asked for.
    Parsed,
    /// At each position, the probabilities of the likeliest tokens.
    Distributions(Vec<BTreeMap<u32, f32>>),
    Vectors(Vec<Vec<f32>>),
    Scores(Vec<f32>),
    /// The models that a router offers.
    Names(BTreeSet<String>),
}

/// How far two answers lie apart, and how far healthy ones may.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distance {
    pub value: f64,
    pub limit: f64,
}

impl Distance {
    pub fn is_near(self) -> bool {
        self.value <= self.limit
    }
}

impl Answer {
    /// Whether it gives all that `earlier` gave, rightly or not.
    pub fn covers(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Names(own), Self::Names(earlier)) => own.is_superset(earlier),
            (_, Self::Answered) => true,
            _ => std::mem::discriminant(self) == std::mem::discriminant(earlier),
        }
    }

    /// `None` unless both hold numbers of the same kind. docs/workloads.md gives the measurements behind each limit.
    pub fn distance(&self, other: &Self) -> Option<Distance> {
        let (value, limit) = match (self, other) {
            (Self::Distributions(own), Self::Distributions(theirs)) => (median_variation(own, theirs), 0.12),
            (Self::Vectors(own), Self::Vectors(theirs)) => (farthest_angle(own, theirs), 0.01),
            (Self::Scores(own), Self::Scores(theirs)) => (score_change(own, theirs), 0.15),
            _ => return None,
        };
        // Numbers that were lost are as wrong as numbers can be.
        Some(Distance { value: if value.is_finite() { value } else { 1.0 }, limit })
    }

    /// Whether it holds no NaN, and no vector or list that says nothing.
    pub fn is_usable(&self) -> bool {
        let is_finite = |row: &BTreeMap<u32, f32>| row.values().all(|value| value.is_finite());
        self.distance(self).is_none_or(Distance::is_near)
            && !matches!(self, Self::Distributions(rows) if !rows.iter().all(is_finite))
    }
}

/// For each question that both have answered with numbers.
pub fn distances(answers: &Answers, others: &Answers) -> BTreeMap<Question, Distance> {
    let apart = |(question, answer): (&Question, &Answer)| Some((*question, answer.distance(others.get(question)?)?));
    let mut distances: BTreeMap<_, _> = answers.iter().filter_map(apart).collect();
    // The usual limit allows for the language model's rounding. Where that has not moved, a projector's fault shows sooner.
    if distances.get(&Question::Text).is_some_and(|text| text.value < 0.0001) {
        distances.entry(Question::Image).and_modify(|image| image.limit = 0.05);
    }
    distances
}

/// The median of the total variations. A near tie in expert routing moves single healthy positions.
fn median_variation(own: &[BTreeMap<u32, f32>], theirs: &[BTreeMap<u32, f32>]) -> f64 {
    let variation = |(own, theirs): (&BTreeMap<u32, f32>, &BTreeMap<u32, f32>)| {
        let tokens: BTreeSet<_> = own.keys().chain(theirs.keys()).collect();
        let difference = |token| f64::from(own.get(token).unwrap_or(&0.0) - theirs.get(token).unwrap_or(&0.0)).abs();
        tokens.into_iter().map(difference).sum::<f64>() / 2.0
    };
    let mut variations: Vec<_> = own.iter().zip(theirs).map(variation).map(|value| value.min(1.0)).collect();
    variations.sort_by(f64::total_cmp);
    variations.get(variations.len() / 2).copied().unwrap_or(1.0)
}

/// One less the lowest cosine between a vector and its counterpart.
fn farthest_angle(own: &[Vec<f32>], theirs: &[Vec<f32>]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
    let apart = |(a, b): (&Vec<f32>, &Vec<f32>)| match a.len() == b.len() {
        true => (1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).min(1.0),
        false => 1.0,
    };
    if own.len() == theirs.len() { own.iter().zip(theirs).map(apart).fold(0.0, f64::max) } else { 1.0 }
}

/// The greatest change of a score, over the range of the scores. Only scores that nearly tie can trade places within the
/// limit.
fn score_change(own: &[f32], theirs: &[f32]) -> f64 {
    let range = |scores: &[f32]| {
        scores.iter().copied().fold(f32::MIN, f32::max) - scores.iter().copied().fold(f32::MAX, f32::min)
    };
    let width = f64::from(range(own).max(range(theirs)));
    let changes = own.iter().zip(theirs).map(|(a, b)| (f64::from((a - b).abs()) / width).min(1.0));
    if own.len() == theirs.len() { changes.fold(0.0, f64::max) } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apart(one: &Answer, other: &Answer) -> f64 {
        one.distance(other).unwrap().value
    }

    #[test]
    fn one_odd_position_is_no_difference_and_lost_numbers_are() {
        let of = |rows: [&[(u32, f32)]; 3]| Answer::Distributions(rows.map(|row| row.iter().copied().collect()).into());
        let (usual, odd, lost) = (&[(1, 0.75), (2, 0.25)][..], &[(3, 1.0)][..], &[(1, f32::NAN)][..]);
        let from_usual = |rows| apart(&of([usual; 3]), &of(rows));
        assert_eq!(
            [[usual, odd, usual], [&[(1, 0.5), (2, 0.5)][..]; 3], [odd; 3], [lost; 3]].map(from_usual),
            [0.0, 0.25, 1.0, 1.0]
        );
        assert!(of([usual; 3]).is_usable() && !of([usual, usual, lost]).is_usable());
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
        assert!(!Answer::Answered.covers(&Answer::Distributions(Vec::new())));
    }
}
