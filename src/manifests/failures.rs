//! `manifests/failures.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Cause;
use crate::gfx::Gfx;

super::embed!(FAILURES: Failures = "failures.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failures {
    pub progress: Vec<String>,
    pub general_errors: Vec<String>,
    pub own_advice: Vec<String>,
    pub signs: BTreeMap<String, Vec<String>>,
    pub exceptions: BTreeMap<String, Vec<String>>,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    causes: BTreeMap<String, Advice>,
    #[serde(rename = "herring")]
    pub herrings: Vec<Herring>,
    #[serde(rename = "product")]
    pub products: Vec<Product>,
    pub renamed: Vec<Renamed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub cause: Cause,
    pub when: Vec<String>,
    #[serde(default)]
    pub unless: Vec<String>,
    #[serde(default)]
    pub unless_later: Vec<String>,
    pub in_last_lines: Option<u64>,
    #[serde(default)]
    pub certain: bool,
    pub remedy: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Advice {
    pub summary: String,
    /// What the user can do by hand, with `gfxup install`, and to learn more.
    pub remedy: Option<String>,
    pub by_installing: Option<String>,
    pub by_verifying: Option<String>,
    /// In place of all those, for whoever checks a bundle before others get it.
    pub for_publisher: Option<String>,
    #[serde(default)]
    pub follows: Vec<Part>,
}

/// What can bring a failure on by changing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Kernel,
    Firmware,
    Release,
}

impl Advice {
    pub fn all_steps(&self) -> String {
        crate::text::join([&self.remedy, &self.by_installing, &self.by_verifying].into_iter().flatten(), "; ")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Herring {
    pub pattern: String,
    pub why: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    pub pattern: String,
    pub gfx: Gfx,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Renamed {
    pub old: Vec<String>,
    pub new: String,
    /// The first build without the old spelling.
    pub gone_in: Option<u64>,
}

pub fn advice(cause: &Cause) -> Option<&'static Advice> {
    FAILURES.causes.get(&cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_name_only_signs_and_causes_that_exist() {
        for rule in &FAILURES.rules {
            assert!(advice(&rule.cause).is_some(), "{}", rule.cause);
            for sign in rule.when.iter().chain(&rule.unless).chain(&rule.unless_later).flat_map(|any| any.split('|')) {
                assert!(FAILURES.signs.contains_key(sign), "{sign}");
            }
        }
        for sign in FAILURES.progress.iter().chain(&FAILURES.general_errors).chain(FAILURES.exceptions.keys()) {
            assert!(FAILURES.signs.contains_key(sign), "{sign}");
        }
    }
}
