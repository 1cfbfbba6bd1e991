//! What a server's log says of the memory that it took.

use std::collections::BTreeMap;

use crate::text;

/// MiB of weights in each buffer. A dry run logs zeros, and `offloaded N/N layers` is printed with no GPU at all.
pub fn weights(log: &str) -> BTreeMap<String, f64> {
    sizes(log, |line| {
        line.split_once(" model buffer size =")
            .or_else(|| line.split_once("llm_load_tensors:")?.1.split_once(" buffer size ="))
    })
}

pub fn has_weights(log: &str) -> bool {
    weights(log).values().any(|size| *size > 0.0)
}

/// MiB of cache and of working memory in each buffer.
pub fn working_memory(log: &str) -> BTreeMap<String, f64> {
    sizes(log, |line| {
        ["KV", "RS", "compute"].iter().find_map(|kind| line.split_once(&format!(" {kind} buffer size =")))
    })
}

/// Whether the log has come as far as the working memory, which follows the weights. `--fit` first rehearses both
/// with no weights.
pub fn tells_of_loading(log: &str) -> bool {
    log.rfind(" compute buffer size =") > log.rfind(" model buffer size =") && has_weights(log)
}

/// Whether `--fit` cut the context or moved weights, for want of free memory.
pub fn was_squeezed(log: &str) -> bool {
    log.contains("cannot meet free memory target")
}

fn sizes(log: &str, split: impl Fn(&str) -> Option<(&str, &str)>) -> BTreeMap<String, f64> {
    let entry = |line: &str| {
        let (head, size) = split(line)?;
        Some((head.split_whitespace().next_back()?.to_owned(), size.split_whitespace().next()?.parse::<f64>().ok()?))
    };
    let mut sizes = BTreeMap::new();
    for (buffer, size) in text::printable(log).lines().filter_map(entry) {
        *sizes.entry(buffer).or_default() += size;
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loading_is_told_once_real_weights_are_followed_by_working_memory() {
        let (rehearsed, weights) = ("ROCm0 model buffer size = 0.00 MiB\n", "ROCm0 model buffer size = 1.50 MiB\n");
        let (old, compute) =
            ("llm_load_tensors: ROCm0 buffer size = 1.50 MiB\n", "ROCm0 compute buffer size = 2 MiB\n");
        for (lines, expected) in [
            (&[][..], false),
            (&[weights], false),
            (&[rehearsed, compute], false),
            (&[rehearsed, compute, weights], false),
            (&[rehearsed, compute, weights, compute], true),
            (&[old, compute], true),
        ] {
            assert_eq!(tells_of_loading(&lines.concat()), expected, "{lines:?}");
        }
    }
}
