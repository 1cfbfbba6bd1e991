//! The dialect of the manifest's patterns.

use regex::bytes::{Regex, RegexBuilder};

pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).case_insensitive(true).unicode(false).build().expect("the tests compile every pattern")
}
