//! What the property tests share: one fixed seed, and damaged copies of real files.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

pub fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1201), failure_persistence: None, ..Config::default() }
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs_err::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// `original` with a few bytes changed, mostly in its headers, and sometimes cut short.
pub fn damaged(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (any::<Index>(), any::<bool>(), prop_oneof![Just(0), Just(255), any::<u8>()]);
    (prop::collection::vec(edit, 1..12), prop::option::weighted(0.2, any::<Index>())).prop_map(move |(edits, cut)| {
        let mut bytes = original.clone();
        for (place, is_in_header, value) in edits {
            bytes[place.index(if is_in_header { original.len().min(512) } else { original.len() })] = value;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(original.len())));
        bytes
    })
}
