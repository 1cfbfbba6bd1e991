//! `manifests/agreement.toml`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::guards::Condition;
use super::miniatures::MINIATURES;

super::embed!(AGREEMENT: Agreement = "agreement.toml");

/// All that decides which flaws can be found.
pub const TEXTS: [&str; 2] =
    [include_str!("../../manifests/agreement.toml"), include_str!("../../manifests/miniatures.toml")];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agreement {
    pub threshold: f64,
    pub tokens: usize,
    #[serde(rename = "case")]
    pub cases: Vec<Case>,
    deep: Deep,
    stands_for: BTreeMap<String, Vec<Marks>>,
    #[serde(rename = "workaround")]
    pub workarounds: BTreeMap<String, Workaround>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub affects: String,
    pub family: String,
    /// In place of the family's own types.
    pub weights: Option<String>,
    #[serde(default)]
    pub flags: Vec<String>,
    workarounds: Vec<String>,
    pub questions: Vec<Prompt>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prompt {
    pub name: String,
    pub prompt: usize,
    #[serde(default)]
    pub follows: bool,
    pub slots: Option<usize>,
}

/// The keys that give a family away.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Marks {
    has: Vec<String>,
    lacks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Deep {
    family: String,
    caches: Vec<String>,
    questions: Vec<Prompt>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workaround {
    pub arguments: Vec<String>,
    pub any_model: bool,
    pub tools: Vec<String>,
    pub when: Vec<Condition>,
    pub unless: Vec<Condition>,
}

impl Agreement {
    /// The families whose flaws a model with these keys is taken to share.
    pub fn families_of(&self, keys: &BTreeSet<String>) -> Vec<&String> {
        let fits = |marks: &Marks| {
            marks.has.iter().all(|key| keys.contains(key)) && !marks.lacks.iter().any(|key| keys.contains(key))
        };
        let found: Vec<_> =
            self.stands_for.iter().filter(|(_, any)| any.iter().any(fits)).map(|(name, _)| name).collect();
        if found.is_empty() { vec![&self.cases[0].family] } else { found }
    }

    /// The cases to run: all of them, or those that `GFXUP_AGREEMENT_CASES` names if it names any.
    pub fn chosen_cases(&self) -> Vec<Case> {
        let named = std::env::var("GFXUP_AGREEMENT_CASES").unwrap_or_default();
        let is_named = |case: &Case| named.split(',').any(|name| name.trim().eq_ignore_ascii_case(&case.name));
        let takes_all = !self.cases.iter().any(is_named);
        self.cases.iter().filter(|case| takes_all || is_named(case)).cloned().collect()
    }

    /// Who would meet a flaw in a case. `None` for one that an earlier release had.
    pub fn affected_by(&self, name: &str) -> Option<String> {
        let among = |cases: &[Case]| cases.iter().find(|case| case.name == name).map(|case| case.affects.clone());
        among(&self.cases).or_else(|| among(&self.deep_cases()))
    }

    /// The further cases of `verify --deep`.
    pub fn deep_cases(&self) -> Vec<Case> {
        let Deep { family, caches, questions } = &self.deep;
        let case = |name, affects| Case {
            name,
            affects,
            family: family.clone(),
            weights: None,
            flags: Vec::new(),
            workarounds: Vec::new(),
            questions: questions.clone(),
        };
        let weights = MINIATURES.types.keys().map(|kind| Case {
            weights: Some(kind.clone()),
            ..case(format!("{kind}-weights"), format!("models with {kind} weights"))
        });
        let caches = caches.iter().map(|kind| Case {
            flags: ["k", "v"].map(|half| format!("--cache-type-{half} {kind}")).into(),
            workarounds: vec!["f16-cache".into()],
            ..case(format!("{kind}-cache"), format!("models with a cache in {kind}"))
        });
        weights.chain(caches).collect()
    }
}

impl Case {
    /// The arguments of each, in the order to try them.
    pub fn workarounds(&self) -> impl Iterator<Item = Vec<String>> {
        self.workarounds
            .iter()
            .map(|names| names.split('+').flat_map(|name| AGREEMENT.workarounds[name].arguments.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifests::miniatures::family;

    #[test]
    fn cases_name_only_families_and_workarounds_that_exist() {
        for case in AGREEMENT.cases.iter().chain(&AGREEMENT.deep_cases()) {
            assert_eq!(family(&case.family).name, case.family);
            assert!(case.workarounds().all(|arguments| !arguments.is_empty()));
        }
    }

    #[test]
    fn a_model_is_of_every_family_that_its_keys_show() {
        let families =
            |keys: &str| crate::text::list(AGREEMENT.families_of(&keys.split(' ').map(String::from).collect()));
        assert_eq!(families("ssm.conv_kernel kda.head_dim attention.kv_lora_rank expert_count"), "hybrid, latent");
        assert_eq!(families("expert_count attention.key_length"), "dense");
        assert_eq!(families("attention.sliding_window"), "dense");
    }
}
