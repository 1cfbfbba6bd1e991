//! One run that holds the store's lock, and the story that it has to tell.

use super::rocm;
use super::service::{Pause, Service};
use super::situation::{self, Retry};
use crate::build::{Record, Sound};
use crate::candidate::{Candidate, Lasting, Rejection};
use crate::cause::Cause;
use crate::checks::Check;
use crate::choices::Choices;
use crate::digest::Sha256;
use crate::error::{Blame, Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::progress::Progress;
use crate::publisher::{Catalog, LOCAL};
use crate::select::{Aim, Gap, History, Situation};
use crate::store::{Store, StoreLock};

pub struct Context<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
    pub consent: Consent,
    pub retry: Retry,
    pub rehash: Rehash,
    /// The holds that the user overrides.
    pub accepted: Vec<Cause>,
    pub downloads: Downloads,
    pub service: Option<Service>,
}

/// To installing system packages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    Given,
    Ask,
}

/// What becomes of an archive once it has been judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Downloads {
    Cleared,
    /// Another profile may want it next.
    Kept,
}

/// When the active build's files are rehashed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rehash {
    Always,
    IfItFails,
}

/// What a run did, whether or not it succeeded.
#[derive(Default)]
pub struct Story {
    pub changed: bool,
    pub degraded: bool,
    /// The active build afterwards.
    pub active: Option<Record>,
    pub checks: Vec<Check>,
    pub rejected: Vec<Rejection>,
    /// What was wrong with the active build, and what was done about it.
    pub repairs: Vec<String>,
    pub hints: Vec<Hint>,
    /// Steps that would have let a better rung work. They matter only if no such rung did.
    pub remedies: Vec<Hint>,
    /// Set when those are packages or a toolchain.
    pub needs_user: Option<Cause>,
    /// Failures of the network, each with the publisher that it hid.
    pub outages: Vec<Gap>,
    pub error: Option<Error>,
}

pub struct Run<'a> {
    pub context: &'a Context<'a>,
    /// Before the lock, so that the service is back before another run begins.
    pause: Option<Pause>,
    pub lock: StoreLock,
    pub host: Host,
    pub choices: Choices,
    pub history: History,
    pub story: Story,
    /// Archives that a later run will want again.
    pub wanted_downloads: Vec<Sha256>,
    /// Each is done at most once in a run.
    pub has_rehashed_rocm: bool,
    pub has_sought_rocm: bool,
}

impl Context<'_> {
    pub fn situation(&self, host: &Host, choices: &Choices, aim: Aim) -> Result<Situation> {
        // A mirror that is out of reach is reported when a build is looked for.
        let wheels = rocm::on_offer(self.store, self.catalog, choices).unwrap_or_default();
        let situation = situation::read(self.store, host, choices, aim, self.retry, wheels)?;
        Ok(Situation { accepted: self.accepted.clone(), ..situation })
    }
}

impl<'a> Run<'a> {
    pub fn begin(context: &'a Context, host: Host, choices: Choices) -> Result<Self> {
        let lock = context.store.lock(context.progress)?;
        Service::recover(context.store, &lock);
        context.catalog.offer_conda(lock.workspace.conda_cache());
        Ok(Self {
            context,
            pause: None,
            lock,
            host,
            choices,
            history: History::default(),
            story: Story::default(),
            wanted_downloads: Vec::new(),
            has_rehashed_rocm: false,
            has_sought_rocm: false,
        })
    }

    pub fn situation(&self, aim: Aim) -> Result<Situation> {
        self.context.situation(&self.host, &self.choices, aim)
    }

    pub fn activate(&mut self, sound: &Sound) -> Result<()> {
        let (store, record) = (self.context.store, sound.record());
        let before = store.active_if_any()?;
        let is_as_before = before.is_some_and(|before| {
            (&before.build.id, &before.plan, before.proof) == (&record.build.id, &record.plan, record.proof)
        });
        self.story.changed |= !is_as_before || !store.broken_launchers(&record.facts.tools)?.is_empty();
        store.activate(&self.lock, sound)?;
        self.story.active = Some(record.clone());
        Ok(())
    }

    pub fn reject(&mut self, rejection: Rejection) {
        self.pass_over("rejected", rejection);
    }

    pub fn pass_over(&mut self, verb: &str, rejection: Rejection) {
        let is_unnamed = rejection.asset.is_empty() || rejection.publisher == LOCAL;
        let what =
            format!("{} {}", rejection.publisher, if is_unnamed { &rejection.asset } else { rejection.tag.as_str() });
        self.context.progress.warn(&format!("{verb} {} ({}): {}", what.trim(), rejection.cause, rejection.detail));
        self.story.rejected.push(rejection);
    }

    /// So that a nightly job does not fetch the same gigabyte again.
    pub fn remember(&mut self, aim: Aim, candidate: &Candidate, rejection: &Rejection, lasting: Lasting) -> Result<()> {
        let Some(key) = self.situation(aim)?.key(candidate, lasting) else { return Ok(()) };
        self.clear_downloads();
        self.context.store.change_state(&self.lock, |state| state.remember(key, rejection.clone()))
    }

    /// Notes why a publisher offers nothing. A fault of the user's own input or disk ends the run.
    pub fn report(&mut self, gap: Gap) -> Result<()> {
        match gap.error.blame {
            Blame::Machine | Blame::Input => return Err(gap.error),
            Blame::Network => {
                let is_expected = self.context.catalog.client.is_offline
                    && self.context.rehash == Rehash::Always
                    && self.story.active.is_some();
                if !is_expected && self.story.outages.iter().all(|known| known.error.message != gap.error.message) {
                    self.context.progress.warn(&gap.error.message);
                }
                self.story.outages.push(gap);
            }
            Blame::Build | Blame::Supplier => {
                let tag = self.choices.tag.clone().unwrap_or(crate::publisher::Tag::of_build(None));
                let (cause, detail) = (gap.error.cause, gap.error.message);
                self.reject(Rejection { publisher: gap.publisher, tag, asset: String::new(), cause, detail });
            }
        }
        Ok(())
    }

    pub fn clear_downloads(&self) {
        if self.context.downloads == Downloads::Cleared {
            self.lock.workspace.clear_downloads(&self.wanted_downloads);
        }
    }

    pub fn is_service_running(&self) -> bool {
        self.pause.is_none() && self.context.service.as_ref().is_some_and(Service::is_running)
    }

    pub fn pause_service(&mut self) -> Result<()> {
        if let Some(service) = self.context.service.as_ref().filter(|_| self.is_service_running()) {
            self.pause = Some(service.pause(self.context.store, self.context.progress)?);
        }
        Ok(())
    }

    pub fn resume_service(&mut self) -> Result<()> {
        self.context
            .service
            .as_ref()
            .zip(self.pause.take())
            .map_or(Ok(()), |(service, pause)| service.resume(pause, self.context.progress))
    }

    pub fn tell_repair(&mut self, repair: String) {
        self.context.progress.step(&repair);
        self.story.repairs.push(repair);
    }
}

impl Story {
    /// Of a run that could not begin.
    pub fn of_error(error: Error, store: &Store) -> Self {
        Self { error: Some(error), active: store.active().ok(), ..Self::default() }
    }
}
