//! What version 3 of the store kept of a workload's trials. Its answers were to other questions, so only the reference
//! and what is shown to the owner are read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::digest::Sha256;
use crate::domain::baseline::Footprint;
use crate::domain::build::BuildKey;
use crate::domain::evidence::Objection;
use crate::domain::question::Question;
use crate::domain::speed::Speeds;
use crate::domain::standing::{Failing, Measured, Reference, Standing};
use crate::error::Cause;
use crate::llama::Line;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Trials {
    baseline: Option<Baseline>,
    failure: Option<Objection>,
    /// What was to become of the workload once this build was active.
    pending: Option<(BuildKey, Change)>,
    /// The set-ups whose answers were found wrong.
    pub wrong: Vec<Sha256>,
}

#[derive(Deserialize)]
struct Baseline {
    build: BuildKey,
    answers: BTreeMap<Question, IgnoredAny>,
    footprint: Footprint,
    routes: BTreeMap<String, Line>,
    own: Speeds,
    seconds: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Change {
    Baseline(Baseline),
    Failing(Objection),
    Untried,
    Forgotten,
}

impl Trials {
    pub fn into_standing(mut self, active: Option<BuildKey>) -> Option<Standing> {
        match self.pending.filter(|(build, _)| Some(*build) == active) {
            Some((_, Change::Baseline(baseline))) => (self.baseline, self.failure) = (Some(baseline), None),
            Some((_, Change::Failing(why))) => self.failure = Some(why),
            Some((_, Change::Untried | Change::Forgotten)) | None => {}
        }
        // An unknown flag's name could hold a mistyped secret, and the next update finds it again.
        let failure = self.failure.filter(|why| why.cause != Cause::UNKNOWN_FLAG);
        if self.baseline.is_none() && failure.is_none() {
            return None;
        }
        let mut standing = Standing::untried(active.or(self.baseline.as_ref().map(|baseline| baseline.build))?);
        standing.failure = failure.map(|why| Failing { why, stamp: None });
        if let Some(Baseline { build, answers, footprint, routes, own, seconds }) = self.baseline {
            let questions = answers.into_keys().collect();
            standing.measured = Some(Measured { speeds: own, context: footprint.context, questions, seconds });
            standing.reference = Some(Reference::without_baseline(build));
            standing.routes = routes.into_iter().map(|(id, line)| (id, line.filtered_again())).collect();
        }
        Some(standing)
    }
}
