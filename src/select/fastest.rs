//! Which backend `install --fastest` takes.

use crate::domain::speed::{Metric, Speeds};
use crate::gfx::Backend;

/// ROCm is taken unless it needs more than this many times as long.
const ROCM_ALLOWANCE: f64 = 1.05;

/// The time for 2,048 tokens of prompt and 256 generated, or to embed or rerank as many as that prompt has.
pub fn seconds_for_a_job(speeds: &Speeds) -> f64 {
    let tokens = |metric: &Metric| match metric {
        Metric::Prompt | Metric::Embedding | Metric::Reranking => 2048.0,
        Metric::Generation => 256.0,
        _ => 0.0,
    };
    let share = if speeds.contains_key(&Metric::DeepPrompt) { 0.5 } else { 1.0 };
    let deep = [(Metric::DeepPrompt, 2048.0), (Metric::DeepGeneration, 256.0)];
    let deep: f64 = deep.iter().filter_map(|(metric, tokens)| Some(tokens / speeds.get(metric)?)).sum();
    // Where it was timed deep in its context too, that counts for half.
    (speeds
        .iter()
        .filter(|(metric, _)| metric.counts_tokens())
        .map(|(metric, speed)| tokens(metric) / speed)
        .sum::<f64>()
        + deep)
        * share
}

pub fn faster_backend(rocm_seconds: f64, vulkan_seconds: f64) -> Backend {
    if rocm_seconds > vulkan_seconds * ROCM_ALLOWANCE { Backend::Vulkan } else { Backend::Rocm }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rocm_wins_a_near_tie_and_depth_counts_for_half() {
        assert_eq!([faster_backend(1.04, 1.0), faster_backend(1.06, 1.0)], [Backend::Rocm, Backend::Vulkan]);
        let short = [(Metric::Prompt, 2048.0), (Metric::Generation, 256.0)];
        let deep = [(Metric::DeepPrompt, 1024.0), (Metric::DeepGeneration, 64.0)];
        assert_eq!(
            [short.into(), short.into_iter().chain(deep).collect()].map(|speeds| seconds_for_a_job(&speeds)),
            [2.0, 4.0]
        );
    }
}
