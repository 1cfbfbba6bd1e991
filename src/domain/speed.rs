//! The speeds that a trial measures, and how those of two builds compare. No measured figure is ever adjusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::question::Question;

/// The share of accepted drafts depends on the generated text, which any change of rounding can change.
const DRAFTS_ALLOWANCE: f64 = 0.5;
/// Where fewer drafts than this are accepted, drafting gains too little for a loss to be told from chance.
const USEFUL_SHARE_OF_DRAFTS: f64 = 0.2;

/// Higher is better. Each figure is in tokens a second unless its metric says otherwise.
pub type Speeds = BTreeMap<Metric, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metric {
    Prompt,
    Generation,
    DeepPrompt,
    DeepGeneration,
    Embedding,
    Reranking,
    /// With drafting, the steps a second in which the model verifies a draft.
    Verification,
    DeepVerification,
    /// The share of the drafted tokens that were accepted.
    AcceptedDrafts,
}

impl Metric {
    /// Returns the question during which this metric is timed.
    pub fn question(self) -> Question {
        match self {
            Self::Prompt | Self::Generation | Self::Verification => Question::Text,
            Self::DeepPrompt | Self::DeepGeneration | Self::DeepVerification => Question::DeepText,
            Self::Embedding => Question::Embeddings,
            Self::Reranking => Question::Reranking,
            Self::AcceptedDrafts => Question::Drafting,
        }
    }

    pub fn counts_tokens(self) -> bool {
        !matches!(self, Self::Verification | Self::DeepVerification | Self::AcceptedDrafts)
    }

    /// Returns whether a build that reaches `ratio` of the reference's figure has lost more than `allowance`.
    pub fn is_loss(self, ratio: f64, allowance: f64) -> bool {
        let allowance = if self == Self::AcceptedDrafts { allowance.max(DRAFTS_ALLOWANCE) } else { allowance };
        ratio < 1.0 - allowance
    }
}

/// Divides each speed of `own` by the same speed of `reference`, and leaves out those that say nothing about the build.
/// With drafting, tokens a second depend on the text that was generated, so verification steps take their place.
pub fn ratios(own: &Speeds, reference: &Speeds) -> Speeds {
    let mut ratios = Speeds::new();
    for (metric, speed) in own {
        let Some(theirs) = reference.get(metric) else { continue };
        if *metric != Metric::AcceptedDrafts || *theirs >= USEFUL_SHARE_OF_DRAFTS {
            ratios.insert(*metric, speed / theirs);
        }
    }
    if ratios.contains_key(&Metric::Verification) {
        ratios.remove(&Metric::Generation);
    }
    if ratios.contains_key(&Metric::DeepVerification) {
        ratios.remove(&Metric::DeepGeneration);
    }
    ratios
}

/// Returns the geometric mean of the ratios, in which a doubling and a halving cancel out. The share of accepted drafts
/// is no speed, and is left out.
pub fn mean_ratio(ratios: &Speeds) -> Option<f64> {
    let timed = ratios.iter().filter(|(metric, _)| **metric != Metric::AcceptedDrafts);
    let logarithms: Vec<_> = timed.map(|(_, ratio)| ratio.ln()).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// Returns the median of each speed over several runs.
pub fn medians<'a>(runs: impl IntoIterator<Item = &'a Speeds>) -> Speeds {
    let mut figures = BTreeMap::<_, Vec<_>>::new();
    for (metric, speed) in runs.into_iter().flatten() {
        figures.entry(*metric).or_default().push(*speed);
    }
    figures.into_iter().filter_map(|(metric, speeds)| Some((metric, median(speeds)?))).collect()
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let lower = values.get(values.len().checked_sub(1)? / 2)?;
    Some(lower.midpoint(values[values.len() / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_drafting_the_steps_count_and_the_tokens_do_not() {
        let run = |tokens, share| {
            Speeds::from([(Metric::Generation, tokens), (Metric::Verification, 40.0), (Metric::AcceptedDrafts, share)])
        };
        let ratios_of = |own, reference| ratios(&own, &reference).into_iter().collect::<Vec<_>>();
        assert_eq!(
            ratios_of(run(70.0, 0.375), run(100.0, 0.5)),
            [(Metric::Verification, 1.0), (Metric::AcceptedDrafts, 0.75)]
        );
        assert_eq!(ratios_of(run(40.0, 0.0), run(44.0, 0.1)), [(Metric::Verification, 1.0)]);
        assert!(!Metric::AcceptedDrafts.is_loss(0.75, 0.15) && Metric::AcceptedDrafts.is_loss(0.4, 0.15));
    }

    #[test]
    fn a_doubling_and_a_halving_cancel_out() {
        assert_eq!(mean_ratio(&[(Metric::Prompt, 2.0), (Metric::Generation, 0.5)].into()), Some(1.0));
        assert_eq!([vec![], vec![3.0, 1.0], vec![9.0, 1.0, 2.0]].map(median), [None, Some(2.0), Some(2.0)]);
    }
}
