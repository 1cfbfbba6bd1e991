//! The name of a profile or a workload.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text;

const LONGEST: usize = 64;

/// Safe in a path, a unit file and a shell line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Label(String);

impl Label {
    /// The nearest name to any text, such as a model's file name.
    pub fn made_from(text: &str) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c.to_ascii_lowercase() } else { '-' };
        let name: String =
            text.chars().map(plain).skip_while(|c| !c.is_ascii_alphanumeric()).take(LONGEST - 4).collect();
        Self(if name.is_empty() { "model".into() } else { name })
    }

    /// This name, with a number after it if it is taken.
    #[must_use]
    pub fn unlike(self, taken: &[Self]) -> Self {
        let numbered = (2..).map(|number| Self(format!("{self}-{number}")));
        [self.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or(self.clone())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.trim().to_ascii_lowercase();
        if text::is_plain_name(&name) && name.len() <= LONGEST && !name.contains('+') {
            return Ok(Self(name));
        }
        Err(format!("a name has 1 to {LONGEST} letters, digits, `.`, `_` and `-`, and starts with a letter or a digit"))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_or_pass_for_a_flag() {
        for bad in ["", ".", "..", "../x", "a/b", "-x", "+x", "a b", "é", &"x".repeat(65)] {
            assert!(bad.parse::<Label>().is_err(), "{bad}");
        }
        assert_eq!(" Qwen3.5_vk-2".parse::<Label>().unwrap().as_str(), "qwen3.5_vk-2");
    }
}
