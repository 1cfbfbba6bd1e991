//! Ends a run: starts the services again, clears away what is no longer needed, and reports what happened.

use super::context::Site;
use super::effects::Effects;
use super::gpu_access::GpuAccess;
use super::gpu_users;
use super::real_effects::RealEffects;
use super::search::Search;
use crate::checks::Check;
use crate::diagnose::doctor;
use crate::digest::Sha256;
use crate::domain::build::{Origin, Record};
use crate::domain::candidate::Rejection;
use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::event::{Event, NotTaken};
use crate::error::{Blame, Cause, Error, Hint, Problem, ReleaseFile, ReleaseSource, Result};
use crate::gfx::Backend;
use crate::select::{self, Aim, History, Keep, Outcome};
use crate::store::Store;
use crate::text;

/// The account of a run, whether or not it succeeded.
#[derive(Default)]
pub struct RunReport {
    pub events: Vec<Event>,
    /// The active build afterwards.
    pub active: Option<Record>,
    pub is_degraded: bool,
    /// Whether every publisher was asked for something newer, and answered.
    pub has_looked: bool,
    pub checks: Vec<Check>,
    pub hints: Vec<Hint>,
    pub error: Option<Error>,
    /// How long the services were down.
    pub downtime: std::time::Duration,
    /// The archives that a later run will want again.
    pub wanted_downloads: Vec<Sha256>,
}

impl RunReport {
    /// Makes the report of a run that could not begin.
    pub fn of_error(error: Error, store: &Store) -> Self {
        Self { error: Some(error), active: store.active().ok(), ..Self::default() }
    }

    pub fn of_access(access: &GpuAccess, store: &Store) -> Self {
        Self {
            events: access.events(),
            active: store.active().ok(),
            downtime: access.manager.take_downtime(),
            ..Self::default()
        }
    }

    /// Returns the run's events, without the switches that it took back.
    pub fn lasting_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| !matches!(event, Event::Switched { to, .. } if self.has_gone_back_from(to)))
    }

    pub fn has_changed(&self) -> bool {
        self.lasting_events().any(|event| match event {
            Event::SwitchUndone { from, .. } => !self.has_switched_to(from),
            _ => event.is_change(),
        })
    }

    fn has_switched_to(&self, build: &str) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Switched { to, .. } if to == build))
    }

    fn has_gone_back_from(&self, build: &str) -> bool {
        self.events.iter().any(|event| matches!(event, Event::SwitchUndone { from, .. } if from == build))
    }
}

/// Returns an error if the build that the owner asked for has failed in service.
pub fn undone(access: &GpuAccess) -> Option<Error> {
    let last_switch = access
        .events()
        .into_iter()
        .rfind(|event| matches!(event, Event::Switched { .. } | Event::SwitchUndone { .. }))?;
    let Event::SwitchUndone { from, why, .. } = last_switch else { return None };
    let problem = Problem::FailedInService { id: from, reason: access.reporter.describe(&why) };
    Some(Error::failed(why.cause, problem))
}

pub fn nothing_passed(search: &Search<RealEffects>) -> Error {
    let RealEffects { site, fixes, access, .. } = &search.effects;
    let choices = &site.choices;
    if let Some(outage) = search.history.outage_to_blame(fixes.needs_user.is_some()) {
        return outage;
    }
    match (rejections(&access.events()).next(), fixes.needs_user.clone()) {
        (Some(_), Some(cause)) => Error::needs_user(cause, Problem::NeedsPackages),
        (Some((first, NotTaken::Held)), None) => Error::failed(first.cause.clone(), Problem::NonePassedWorkloads),
        (Some((first, _)), None) => Error::failed(first.cause.clone(), Problem::NonePassedChecks),
        (None, _) if choices.image().is_some() => {
            Error::unsupplied(Cause::NO_CANDIDATE, Problem::NoKeptImageFits).hint(Hint::NameOtherImage)
        }
        (None, _) => {
            let tag = choices.tag.as_ref().map(ToString::to_string);
            let published =
                if site.context.catalog.mirror().is_some() { ReleaseSource::Mirror } else { ReleaseSource::Publishers };
            let targets = choices.scope(&site.host, Backend::Rocm).targets.iter().map(ToString::to_string).collect();
            let (wanted, place, hint) = match choices {
                Choices { locked: Some(_), .. } => (ReleaseFile::Build, ReleaseSource::LockFile, Hint::AddTargetToLock),
                Choices { source: SourceChoice::Release, .. } => {
                    (ReleaseFile::SourceArchive, published, Hint::NameOwnSource)
                }
                Choices { tag: Some(_), .. } => (ReleaseFile::Build, published, Hint::ListReleases),
                _ => (ReleaseFile::Build, published, Hint::ShowOffers),
            };
            let problem = Problem::NoBuildOnOffer { wanted, tag, targets, place };
            Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(hint)
        }
    }
}

/// `accept` makes the hint that says how to override a hold, which differs between commands.
pub fn finish(search: Search<RealEffects>, result: Result<()>, accept: fn(Cause) -> Hint) -> RunReport {
    let RealEffects { site, access, fixes, .. } = &search.effects;
    let store = site.context.store;
    let has_switched =
        store.services().is_ok_and(|services| services.switches.iter().any(|switch| !switch.is_confirmed));
    let may_stay_down = access.manager.has_more_to_do.get() && !has_switched;
    let closed = if may_stay_down { Ok(()) } else { access.close(&site.lock) };
    let error = result.and(closed).err().map(|error| gpu_users::name(error, &site.host));
    clean_up(&search, error.as_ref());

    let active = store.active().ok();
    let events = access.events();
    let mut hints = Vec::new();
    if let Some(error) = &error {
        hints.clone_from(&fixes.remedies);
        if error.hints.is_empty() && fixes.needs_user.is_none() && search.history.outages().is_empty() {
            hints.extend(next_step(&site.choices, &events));
        }
    } else if active.as_ref().is_some_and(|active| select::is_lesser(&site.host, &site.choices, active.plan.backend)) {
        hints = what_would_get_rocm(&search, &events);
    }
    for (rejection, how) in rejections(&events) {
        if how == NotTaken::Held {
            hints.push(hint_for_hold(rejection, accept));
        }
    }
    RunReport {
        is_degraded: active.as_ref().is_some_and(|active| select::is_degraded(&site.host, &site.choices, active)),
        events,
        active,
        has_looked: false,
        checks: search.checks.clone(),
        hints: without_repeats(hints),
        error,
        downtime: access.manager.take_downtime(),
        wanted_downloads: fixes.wanted_downloads.clone(),
    }
}

/// Removes the downloads, builds and images that are no longer needed. A failure here does not fail the run.
fn clean_up(search: &Search<RealEffects>, error: Option<&Error>) {
    let RealEffects { site, fixes, .. } = &search.effects;
    if search.history.outages().is_empty() && error.is_none_or(|error| error.blame != Blame::Network) {
        search.effects.clear_downloads();
    }
    if error.is_none()
        && let Err(error) = remove_old_builds(search)
    {
        site.context.progress.warn(&format!("old builds were not removed: {error}"));
    }
    if let Err(error) = site.context.store.release_images(&site.lock, site.choices.image(), &fixes.wanted_downloads) {
        site.context.progress.detail(&format!("old images were not removed: {error}"));
    }
}

fn hint_for_hold(hold: &Rejection, accept: fn(Cause) -> Hint) -> Hint {
    if Cause::HOLDS.contains(&hold.cause) {
        accept(hold.cause.clone())
    } else if hold.cause == Cause::SERVICE_FAILED {
        Hint::RetryRejected
    } else {
        Hint::AwaitNextRelease(hold.objection().workload_name())
    }
}

fn without_repeats(hints: Vec<Hint>) -> Vec<Hint> {
    let mut distinct = Vec::new();
    for hint in hints {
        if !distinct.contains(&hint) {
            distinct.push(hint);
        }
    }
    distinct
}

pub fn rejections(events: &[Event]) -> impl Iterator<Item = (&Rejection, NotTaken)> {
    events.iter().filter_map(|event| {
        if let Event::NotTaken { rejection, how, .. } = event { Some((rejection, *how)) } else { None }
    })
}

fn remove_old_builds(search: &Search<RealEffects>) -> Result<()> {
    let Site { context, lock, .. } = &search.effects.site;
    let store = context.store;
    let mut damaged = store.ids();
    damaged.retain(|id| !store.is_active(id) && is_damaged(store, &search.history, id));
    store.prune(lock, [damaged, store.orphans()].concat())?;
    let situation = search.effects.situation(Aim::Upgrade)?;
    store.prune(lock, select::to_remove(store.ids(), Keep::Usual, &situation))?;
    Ok(())
}

fn is_damaged(store: &Store, history: &History, id: &str) -> bool {
    let has_changed_files = history.trials.iter().any(|(candidate, outcome)| {
        matches!(outcome, Outcome::Damaged) && candidate.record().is_some_and(|record| record.build.id == id)
    });
    has_changed_files || store.record(id).is_err_and(|error| error.cause == Cause::DAMAGED_RECEIPT)
}

fn what_would_get_rocm(search: &Search<RealEffects>, events: &[Event]) -> Vec<Hint> {
    let Site { context, host, choices, .. } = &search.effects.site;
    let history = &search.history;
    let targets = choices.scope(host, Backend::Rocm).targets;
    let findings = doctor::access(host);
    for finding in &findings {
        context.progress.warn(&finding.detail);
    }
    let was_offered = history
        .trials
        .iter()
        .any(|(candidate, _)| candidate.origin() == Origin::Prebuilt && candidate.backend == Backend::Rocm);
    if findings.is_empty() && !was_offered && history.listing_errors.is_empty() && events.iter().any(Event::is_change) {
        context.progress.warn(&format!("no ROCm prebuilt for {} was found", text::list(&targets)));
    }
    let known: Vec<_> =
        search.effects.fixes.remedies.iter().cloned().chain(findings.into_iter().map(|finding| finding.fix)).collect();
    if !known.is_empty() {
        known
    } else if !history.outages().is_empty() {
        vec![Hint::UpdateOnceOnline]
    } else if choices.tag.is_some() {
        vec![Hint::UnpinForRocm]
    } else if targets.len() > 1 {
        vec![Hint::ChooseFamily]
    } else {
        vec![Hint::UpdateOrCompile]
    }
}

/// Suggests what to try after the checks have rejected a build.
fn next_step(choices: &Choices, events: &[Event]) -> Option<Hint> {
    if rejections(events).all(|(_, how)| how == NotTaken::Held) {
        None
    } else if rejections(events).any(|(rejection, _)| rejection.cause == Cause::CHECKSUM_MISMATCH) {
        Some(Hint::TellSupplier)
    } else if choices.image().is_some() {
        Some(Hint::NameOtherImage)
    } else if choices.from.is_some() || choices.tag.is_some() || choices.locked.is_some() {
        Some(Hint::InstallFreely)
    } else if choices.backend == Some(Backend::Rocm) {
        Some(Hint::DoctorOrVulkan)
    } else {
        Some(Hint::DoctorOrCompile)
    }
}
