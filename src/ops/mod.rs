//! One pipeline for prebuilt, compiled and adopted builds: get the files, prove them, and only then switch.

mod acquire;
mod attempt;
pub mod checkup;
mod compile;
mod draft;
pub mod fleet;
pub mod itself;
mod kept;
mod ladder;
pub mod offers;
mod packages;
pub mod preview;
mod rejections;
mod repair;
pub mod verify;

use crate::build::{Record, Rejection};
use crate::cause::Cause;
use crate::checks::Check;
use crate::choices::{Choices, Provider, SourceChoice};
use crate::diagnose::doctor;
use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::host::{Host, Sysroot, Topology};
use crate::launcher::host_change;
use crate::progress::Progress;
use crate::publisher::Catalog;
use crate::select;
use crate::store::{KEPT_BY_DEFAULT, Store, StoreLock};
use offers::Mark;

pub struct Context<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
    /// `--yes`: system packages may be installed without asking.
    pub has_consent: bool,
    pub retries_rejected: bool,
}

/// What a run did, whether or not it succeeded.
#[derive(Default)]
pub struct Outcome {
    pub changed: bool,
    pub degraded: bool,
    /// The active build afterwards.
    pub active: Option<Record>,
    pub checks: Vec<Check>,
    pub rejected: Vec<Rejection>,
    /// What was wrong with the active build, and what was done about it.
    pub repairs: Vec<String>,
    pub hints: Vec<Hint>,
    pub error: Option<Error>,
}

/// One run that changes the store.
struct Session<'a> {
    context: &'a Context<'a>,
    lock: StoreLock,
    host: Host,
    choices: Choices,
    outcome: Outcome,
    /// Failures of the network, each with the publisher that it hid.
    troubles: Vec<(String, Error)>,
    /// Set when packages or a toolchain would have let a better rung work.
    needs_user: Option<Cause>,
    /// The needs that the user has been asked about in this run.
    asked: Vec<Vec<String>>,
    /// Archives that a later run will want again.
    wanted_downloads: Vec<Sha256>,
    /// Builds that failed their rehash, which are no use as a fallback.
    damaged: Vec<String>,
    /// Identities that failed in this run, which even `--retry-rejected` does not try twice.
    failed: Vec<(Sha256, Backend)>,
}

pub fn install(context: &Context, host: Host, choices: Choices) -> Outcome {
    // A fault of the host's is reported without making a store.
    if let Err(error) = select::backends(&host, &choices) {
        return Outcome { error: Some(error), active: context.store.active().ok(), ..Outcome::default() };
    }
    Session::run(context, host, |session| {
        session.choices = choices;
        session.install()
    })
}

pub fn update(context: &Context, host: Host, rehashes: bool) -> Outcome {
    if context.store.active_id().is_none() && context.store.ids().is_empty() {
        return Outcome { error: Some(context.store.not_installed()), ..Outcome::default() };
    }
    Session::run(context, host, |session| {
        session.choices = context.store.choices()?.unwrap_or_default().on(&session.host);
        session.update(rehashes)
    })
}

/// The releases that `update` must get past: the active one, and one that the user stepped back from.
pub fn marks(store: &Store, active: &Record) -> Result<Vec<Mark>> {
    let own =
        Mark { backend: active.plan.backend, publisher: active.build.publisher.clone(), tag: active.build.tag.clone() };
    let held = store.state()?.held.map(|(backend, publisher, tag)| Mark { backend, publisher, tag });
    Ok([own].into_iter().chain(held).collect())
}

/// Makes a kept build active, offline, and keeps `update` from undoing that.
pub fn switch_to(
    store: &Store,
    choose: impl FnOnce(Vec<Record>) -> Result<Record>,
    progress: &dyn Progress,
) -> Result<(Record, bool)> {
    store.active_id().or(store.ids().pop()).ok_or_else(|| store.not_installed())?;
    let lock = store.lock(progress)?;
    let record = choose(store.kept())?;
    store.mend_receipt(&lock, &record.build.id)?;
    let checksum = verify::rehash(store, &record.build.id)?;
    if checksum.blocks() {
        return Err(Error::failed(
            checksum.cause.unwrap_or(Cause::MODIFIED_FILES),
            format!("build {} is damaged: {}", record.build.id, checksum.detail),
        )
        .hint(format!("get it afresh with `gfxup install --tag {}`", record.build.tag)));
    }
    let root = Sysroot::from_env()?;
    let record = host_change::up_to_date(store, &record, &Topology::read(&root), &root, progress)?;
    if let Some(failure) = &record.failure {
        return Err(Error::failed(
            Cause::UNPROVEN,
            format!("build {} does not pass on this host: {failure}", record.build.id),
        )
        .hint("nothing was changed; `gfxup doctor` checks the host"));
    }
    if let Some(left) = store.active().ok().filter(|left| left.build.id != record.build.id) {
        store.change_state(&lock, |state| {
            state.held = Some((left.plan.backend, left.build.publisher, left.build.tag))
        })?;
    }
    let changed = store.switch(&lock, &record)?;
    Ok((record, changed))
}

impl<'a> Session<'a> {
    fn run(context: &'a Context, host: Host, work: impl FnOnce(&mut Self) -> Result<()>) -> Outcome {
        let lock = match context.store.lock(context.progress) {
            Ok(lock) => lock,
            Err(error) => return Outcome { error: Some(error), ..Outcome::default() },
        };
        let mut session = Self {
            context,
            lock,
            host,
            choices: Choices::default(),
            outcome: Outcome::default(),
            troubles: Vec::new(),
            needs_user: None,
            asked: Vec::new(),
            wanted_downloads: Vec::new(),
            damaged: Vec::new(),
            failed: Vec::new(),
        };
        session.outcome.error = work(&mut session).err();
        session.finish()
    }

    fn install(&mut self) -> Result<()> {
        let is_installed = match self.choices.from.clone() {
            Some(Provider::Path(path)) => self.adopt(&path)?,
            _ => self.climb(&[], true)?,
        };
        if !is_installed {
            return Err(self.nothing_passed());
        }
        self.context.store.change_state(&self.lock, |state| state.held = None)
    }

    fn update(&mut self, rehashes: bool) -> Result<()> {
        if !self.repair(rehashes)? {
            return Err(self.nothing_passed());
        }
        let active = self.context.store.active()?;
        if self.choices.is_fixed()
            || (rehashes && self.context.catalog.client.is_offline && self.context.catalog.mirror().is_none())
        {
            return Ok(());
        }
        let climbed = self.climb(&marks(self.context.store, &active)?, false);
        let unchecked = match climbed {
            Ok(true) => None,
            Ok(false) => self
                .troubles
                .iter()
                .find(|(publisher, _)| *publisher == active.build.publisher)
                .map(|(_, error)| error.clone()),
            Err(error) => Some(error),
        };
        match unchecked {
            // The build works, and that is what `--verify` was asked.
            Some(error) if rehashes && error.cause == Cause::NETWORK => {
                self.context.progress.warn("the build works, but newer releases could not be checked")
            }
            Some(error) => return Err(error),
            None => {}
        }
        Ok(())
    }

    fn nothing_passed(&self) -> Error {
        if let Some((_, error)) = self.troubles.first().filter(|_| self.needs_user.is_none()) {
            return error.clone();
        }
        let Some(first) = self.outcome.rejected.first() else {
            let wanted = self.choices.tag.as_ref().map(|tag| format!(" tagged {tag}")).unwrap_or_default();
            let place = if self.choices.locked.is_some() {
                "the lock file"
            } else {
                self.context.catalog.mirror().map_or("any publisher", |_| "the mirror")
            };
            let targets = self.choices.goal(&self.host, Backend::Rocm).targets;
            let machine = if targets.is_empty() { "this machine".into() } else { crate::text::list(&targets) };
            let (what, step) = match &self.choices {
                Choices { locked: Some(_), .. } => ("build", "add this machine's target with `gfxup lock --gfx`"),
                Choices { source: SourceChoice::Release, .. } => {
                    ("source archive", "name your own with `--source PATH` or `--source URL#REF`")
                }
                Choices { tag: Some(_), .. } => (
                    "build",
                    "give the whole tag, such as b10069-mix-fb3d4ca; `gfxup install --dry-run` shows the newest",
                ),
                _ => ("build", "`gfxup install --dry-run` shows what is on offer, and `--source URL#REF` compiles one"),
            };
            return Error::unsupplied(
                Cause::NO_CANDIDATE,
                format!("there is no {what}{wanted} for {machine} in reach from {place}"),
            )
            .hint(step);
        };
        match self.needs_user.clone() {
            Some(cause) => Error::needs_user(cause, "no build can work here until something is installed"),
            None => Error::failed(first.cause.clone(), "no build passed the checks on this machine"),
        }
    }

    fn finish(mut self) -> Outcome {
        let (store, progress) = (self.context.store, self.context.progress);
        if self.troubles.is_empty() && self.outcome.error.as_ref().is_none_or(|error| error.cause != Cause::NETWORK) {
            store.clear_downloads(&self.lock, &self.wanted_downloads);
        }
        if self.outcome.error.is_none() {
            let active = store.active_id();
            let tidied = (self.damaged.iter().filter(|id| active.as_ref() != Some(id)))
                .try_for_each(|id| store.remove(&self.lock, id).map(drop))
                .and_then(|()| store.prune(&self.lock, KEPT_BY_DEFAULT));
            if let Err(error) = tidied {
                progress.warn(&format!("old builds were not removed: {error}"));
            }
        }
        self.outcome.active = store.active().ok();
        let backend = self.outcome.active.as_ref().map(|active| active.plan.backend);
        self.outcome.degraded = backend.is_some_and(|backend| select::is_degraded(&self.host, &self.choices, backend));
        if self.outcome.degraded && self.outcome.error.is_none() {
            self.explain_degradation();
        } else if self.outcome.error.is_none() {
            // They were for rungs that turned out not to be needed.
            self.outcome.hints.clear();
        } else if self.needs_user.is_none() && self.troubles.is_empty() && !self.outcome.rejected.is_empty() {
            self.suggest_next_step();
        }
        self.outcome
    }

    /// Says what would get ROCm.
    fn explain_degradation(&mut self) {
        for finding in doctor::access(&self.host) {
            self.context.progress.warn(&finding.detail);
            self.instruct([finding.fix]);
        }
        let targets = self.choices.goal(&self.host, Backend::Rocm).targets;
        if self.outcome.hints.is_empty() {
            self.instruct([match (self.troubles.is_empty(), targets.len()) {
                (false, _) => "run `gfxup update` once the network allows, to move to ROCm",
                (true, 2..) => {
                    "a ROCm prebuilt serves one GPU family: choose one with `--gpu`, or compile for all with `--source`"
                }
                (true, _) => {
                    "`gfxup update` moves to ROCm once a release works here; `gfxup install --source` compiles one now"
                }
            }
            .into()]);
        }
    }

    fn suggest_next_step(&mut self) {
        let step = match self.choices.backend {
            _ if self.outcome.rejected.iter().any(|rejection| rejection.cause == Cause::CHECKSUM_MISMATCH) => {
                "try again later, or from another source; if it persists, tell whoever serves the file"
            }
            _ if self.choices.from.is_some() || self.choices.tag.is_some() || self.choices.locked.is_some() => {
                "a plain `gfxup install` is free to try other builds"
            }
            Some(Backend::Rocm) => {
                "`gfxup doctor` checks the host, and `gfxup install --backend vulkan` does without ROCm"
            }
            _ => "`gfxup doctor` checks the host, and `gfxup install --source` compiles a build for it",
        };
        self.instruct([step.into()]);
    }

    fn instruct(&mut self, hints: impl IntoIterator<Item = Hint>) {
        for instruction in hints {
            if !self.outcome.hints.contains(&instruction) {
                self.outcome.hints.push(instruction);
            }
        }
    }
}
