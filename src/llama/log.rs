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

/// Whether the log has come to the end of loading, and so past a draft model's and a projector's memory too.
pub fn tells_of_loading(log: &str) -> bool {
    text::printable(log).lines().any(|line| line.trim_end().ends_with(": model loaded"))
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
    fn loading_is_told_by_the_servers_last_word_on_it() {
        let first = "ROCm0 model buffer size = 1.50 MiB\nROCm0 compute buffer size = 2 MiB\n";
        for (rest, expected) in [
            ("", false),
            ("srv    load_model: loading draft model 'model loaded.gguf'\n", false),
            ("main: model loaded\n", true),
            ("0.11.651.923 I srv  llama_server: model loaded\x1b[0m\nsrv  update_slots: all slots are idle\n", true),
        ] {
            assert_eq!(tells_of_loading(&[first, rest].concat()), expected, "{rest}");
        }
    }
}
