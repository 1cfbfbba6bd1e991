//! How a run ends: what it did, what went wrong, what to do about it, and what to clear away.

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
use crate::domain::candidate::{Candidate, Rejection};
use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::event::{Event, NotTaken};
use crate::error::{Blame, Cause, Error, Hint, Result};
use crate::gfx::Backend;
use crate::select::{self, Aim, Keep, Outcome};
use crate::store::Store;
use crate::text;

/// What a run did, whether or not it succeeded.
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
    /// Archives that a later run will want again.
    pub wanted_downloads: Vec<Sha256>,
}

impl RunReport {
    /// For a run that could not begin.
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

    /// Its events, less the switches that it took back.
    pub fn lasting_events(&self) -> impl Iterator<Item = &Event> {
        let was_undone = |id: &String| {
            self.events.iter().any(|event| matches!(event, Event::SwitchUndone { from, .. } if from == id))
        };
        self.events.iter().filter(move |event| !matches!(event, Event::Switched { to, .. } if was_undone(to)))
    }

    pub fn has_changed(&self) -> bool {
        let made =
            |id: &String| self.events.iter().any(|event| matches!(event, Event::Switched { to, .. } if to == id));
        self.lasting_events()
            .any(|event| event.is_change() || matches!(event, Event::SwitchUndone { from, .. } if !made(from)))
    }
}

/// The error for a command that was to give the owner one build, if that failed in service.
pub fn undone(access: &GpuAccess) -> Option<Error> {
    let is_switch = |event: &Event| matches!(event, Event::Switched { .. } | Event::SwitchUndone { .. });
    let Event::SwitchUndone { from, why, .. } = access.events().into_iter().rfind(is_switch)? else { return None };
    Some(Error::failed(
        why.cause.clone(),
        format!("the build {from} failed in service: {}", access.reporter.describe(&why)),
    ))
}

pub fn nothing_passed(search: &Search<RealEffects>) -> Error {
    let (RealEffects { site, fixes, access, .. }, choices) = (&search.effects, &search.effects.site.choices);
    if let Some(outage) = search.history.outage_to_blame(fixes.needs_user.is_some()) {
        return outage;
    }
    match (rejections(&access.events()).next(), fixes.needs_user.clone()) {
        (Some(_), Some(cause)) => Error::needs_user(cause, "no build can work here until something is installed"),
        (Some((first, NotTaken::Held)), None) => Error::failed(first.cause.clone(), "no build passed your workloads"),
        (Some((first, _)), None) => Error::failed(first.cause.clone(), "no build passed the checks on this machine"),
        (None, _) if choices.image().is_some() => {
            Error::unsupplied(Cause::NO_CANDIDATE, "no image that is kept will do").hint(Hint::NameOtherImage)
        }
        (None, _) => {
            let wanted = choices.tag.as_ref().map(|tag| format!(" tagged {tag}")).unwrap_or_default();
            let published = site.context.catalog.mirror().map_or("any publisher", |_| "the mirror");
            let targets = choices.scope(&site.host, Backend::Rocm).targets;
            let machine = if targets.is_empty() { "this machine".into() } else { text::list(&targets) };
            let (what, place, hint) = match choices {
                Choices { locked: Some(_), .. } => ("build", "the lock file", Hint::AddTargetToLock),
                Choices { source: SourceChoice::Release, .. } => ("source archive", published, Hint::NameOwnSource),
                Choices { tag: Some(_), .. } => ("build", published, Hint::ListReleases),
                _ => ("build", published, Hint::ShowOffers),
            };
            let message = format!("there is no {what}{wanted} for {machine} in reach from {place}");
            Error::unsupplied(Cause::NO_CANDIDATE, message).hint(hint)
        }
    }
}

/// `accept` words the way to override a hold, which differs between commands.
pub fn finish(search: Search<RealEffects>, result: Result<()>, accept: fn(Cause) -> Hint) -> RunReport {
    let RealEffects { site, access, fixes, .. } = &search.effects;
    let (store, outages) = (site.context.store, search.history.outages());
    let has_switched =
        store.services().is_ok_and(|services| services.switches.iter().any(|switch| !switch.is_confirmed));
    let closed = if access.manager.has_more_to_do.get() && !has_switched { Ok(()) } else { access.close(&site.lock) };
    let error = result.and(closed).err().map(|error| gpu_users::name(error, &site.host));
    if outages.is_empty() && error.as_ref().is_none_or(|error| error.blame != Blame::Network) {
        search.effects.clear_downloads();
    }
    if let Some(Err(error)) = error.is_none().then(|| remove_old_builds(&search)) {
        site.context.progress.warn(&format!("old builds were not removed: {error}"));
    }
    if let Err(error) = store.release_images(&site.lock, site.choices.image(), &fixes.wanted_downloads) {
        site.context.progress.detail(&format!("old images were not removed: {error}"));
    }
    let (active, events) = (store.active().ok(), access.events());
    let is_lesser =
        active.as_ref().is_some_and(|active| select::is_lesser(&site.host, &site.choices, active.plan.backend));
    let further = match &error {
        None if is_lesser => what_would_get_rocm(&search, &events),
        None => Vec::new(),
        Some(error) => {
            let is_plain = error.hints.is_empty() && fixes.needs_user.is_none() && outages.is_empty();
            fixes.remedies.iter().cloned().chain(next_step(&site.choices, &events).filter(|_| is_plain)).collect()
        }
    };
    let holds = rejections(&events).filter(|(_, how)| *how == NotTaken::Held).map(|(hold, _)| match &hold.cause {
        cause if Cause::HOLDS.contains(cause) => accept(cause.clone()),
        cause if *cause == Cause::SERVICE_FAILED => Hint::RetryRejected,
        _ => Hint::AwaitNextRelease(hold.objection().workload_name()),
    });
    let mut hints = Vec::new();
    for hint in further.into_iter().chain(holds) {
        if !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    let is_degraded = active.as_ref().is_some_and(|active| select::is_degraded(&site.host, &site.choices, active));
    RunReport {
        events,
        active,
        is_degraded,
        has_looked: false,
        checks: search.checks.clone(),
        hints,
        error,
        downtime: access.manager.take_downtime(),
        wanted_downloads: fixes.wanted_downloads.clone(),
    }
}

pub fn rejections(events: &[Event]) -> impl Iterator<Item = (&Rejection, NotTaken)> {
    events.iter().filter_map(|event| {
        if let Event::NotTaken { rejection, how, .. } = event { Some((rejection, *how)) } else { None }
    })
}

fn remove_old_builds(search: &Search<RealEffects>) -> Result<()> {
    let Site { context, lock, .. } = &search.effects.site;
    let store = context.store;
    let is_damaged = |id: &String| {
        let is_found_so = |(candidate, outcome): &(Candidate, Outcome)| {
            matches!(outcome, Outcome::Damaged) && candidate.record().is_some_and(|record| record.build.id == *id)
        };
        !store.is_active(id)
            && (search.history.trials.iter().any(is_found_so)
                || store.record(id).is_err_and(|error| error.cause == Cause::DAMAGED_RECEIPT))
    };
    store.prune(lock, store.ids().into_iter().filter(is_damaged).chain(store.orphans()).collect())?;
    store.prune(lock, select::to_remove(store.ids(), Keep::Usual, &search.effects.situation(Aim::Upgrade)?)).map(drop)
}

fn what_would_get_rocm(search: &Search<RealEffects>, events: &[Event]) -> Vec<Hint> {
    let (Site { context, host, choices, .. }, history) = (&search.effects.site, &search.history);
    let (findings, targets) = (doctor::access(host), choices.scope(host, Backend::Rocm).targets);
    findings.iter().for_each(|finding| context.progress.warn(&finding.detail));
    let was_offered = history
        .trials
        .iter()
        .any(|(candidate, _)| candidate.origin() == Origin::Prebuilt && candidate.backend == Backend::Rocm);
    if findings.is_empty() && !was_offered && history.listing_errors.is_empty() && events.iter().any(Event::is_change) {
        context.progress.warn(&format!("no ROCm prebuilt for {} was found", text::list(&targets)));
    }
    let known: Vec<_> =
        search.effects.fixes.remedies.iter().cloned().chain(findings.into_iter().map(|finding| finding.fix)).collect();
    match targets.len() {
        _ if !known.is_empty() => known,
        _ if !history.outages().is_empty() => vec![Hint::UpdateOnceOnline],
        _ if choices.tag.is_some() => vec![Hint::UnpinForRocm],
        2.. => vec![Hint::ChooseFamily],
        _ => vec![Hint::UpdateOrCompile],
    }
}

fn next_step(choices: &Choices, events: &[Event]) -> Option<Hint> {
    rejections(events).find(|(_, how)| *how != NotTaken::Held).map(|_| match choices.backend {
        _ if rejections(events).any(|(rejection, _)| rejection.cause == Cause::CHECKSUM_MISMATCH) => Hint::TellSupplier,
        _ if choices.image().is_some() => Hint::NameOtherImage,
        _ if choices.from.is_some() || choices.tag.is_some() || choices.locked.is_some() => Hint::InstallFreely,
        Some(Backend::Rocm) => Hint::DoctorOrVulkan,
        _ => Hint::DoctorOrCompile,
    })
}
