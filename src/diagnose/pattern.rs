//! The dialect of the manifest's patterns, and the shapes of lines and patterns.
//!
//! A shape has a 0 in place of every digit. If a pattern matches a line, its shape matches the line's shape. The only
//! exception would be a negated class that names a digit, such as `[^1]`, so the manifest has none.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

/// Finds the digits of a pattern. The first group is a digit that stands for itself, unlike those in `\x27` or `{3}`.
static DIGITS: LazyLock<Regex> = LazyLock::new(|| compile(r"\\x..|\{[\d,]+\}|(\d)"));

pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).case_insensitive(true).unicode(false).build().expect("the tests compile every pattern")
}

/// Returns the shape of a pattern that names particular digits, or `None` if it treats all digits alike.
pub fn shape_of_pattern(pattern: &str) -> Option<String> {
    let mut shape = None;
    for found in DIGITS.captures_iter(pattern.as_bytes()) {
        if let Some(digit) = found.get(1) {
            shape.get_or_insert_with(|| pattern.to_owned()).replace_range(digit.range(), "0");
        }
    }
    shape
}

/// Replaces the contents of `shape` with the shape of `line`.
pub fn write_shape(line: &str, shape: &mut Vec<u8>) {
    shape.clear();
    shape.extend(line.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_digits_that_a_pattern_names_are_masked() {
        assert_eq!(shape_of_pattern(r"found [1-9]\d{3} at 28\x27").as_deref(), Some(r"found [0-0]\d{3} at 00\x27"));
        assert_eq!(shape_of_pattern("offloaded 0/").as_deref(), Some("offloaded 0/"));
        assert_eq!(shape_of_pattern(r"\d{3,} E \x27"), None);
    }
}
