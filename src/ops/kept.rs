//! Builds that are in the store already, as candidates that cost no download.

use super::Session;
use super::verify;
use crate::build::{Origin, Record};
use crate::checks::Layout;
use crate::choices::{Provider, SourceChoice};
use crate::error::Result;
use crate::select;

use super::draft::Draft;

impl Session<'_> {
    /// Whether a kept build is one that the choices could have led to.
    pub(super) fn suits(&self, record: &Record) -> bool {
        let (choices, build) = (&self.choices, &record.build);
        let is_of_source = match &choices.source {
            SourceChoice::Fallback => true,
            SourceChoice::Never => build.origin != Origin::Source,
            _ => {
                build.origin == Origin::Source
                    && build.choices.source == choices.without_secrets().source
                    && build.choices.cmake_args == choices.cmake_args
            }
        };
        let is_of_provider = match &choices.from {
            Some(Provider::Path(_)) => build.choices.from == choices.from,
            _ => choices.allows_publisher(&build.publisher),
        };
        is_of_source
            && is_of_provider
            && select::backends(&self.host, choices).is_ok_and(|allowed| allowed.contains(&record.plan.backend))
            && choices.tag.as_ref().is_none_or(|tag| *tag == build.tag)
            && choices
                .locked
                .as_ref()
                .is_none_or(|locked| locked.iter().any(|asset| asset.sha256 == Some(build.identity)))
            && choices.require.iter().all(|wanted| record.facts.provides(wanted))
    }

    /// Rehashes and re-proves a kept build, and activates it if it passes.
    pub(super) fn reuse(&mut self, record: &Record) -> Result<bool> {
        let (store, id, draft) = (self.context.store, &record.build.id, Draft::of_kept(record));
        if self.damaged.contains(id) || self.failed.contains(&(draft.identity, draft.backend)) {
            return Ok(false);
        }
        self.context.progress.step(&format!("checking the kept build {id}"));
        self.outcome.changed |= store.mend_receipt(&self.lock, id)?;
        let checksum = verify::rehash(store, id)?;
        if checksum.blocks() {
            self.context.progress.warn(&format!("build {id} is damaged: {}", checksum.detail));
            self.damaged.push(id.clone());
            return Ok(false);
        }
        let Some(proven) = self.prove(&draft, &Layout::inside(&store.files(id))?, Some(&record.plan), checksum)? else {
            return Ok(false);
        };
        self.activate(id, &proven)
    }

    pub(super) fn kept_copy(&self, draft: &Draft) -> Option<Record> {
        let is_copy = |kept: &Record| {
            kept.build.identity == draft.identity
                && kept.plan.backend == draft.backend
                && !self.damaged.contains(&kept.build.id)
        };
        self.context.store.kept().into_iter().find(is_copy)
    }
}
