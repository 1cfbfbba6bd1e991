//! What `install` or `update` would try, without downloading or changing anything.

use serde::Serialize;

use crate::domain::build::Origin;
use crate::domain::candidate::{Candidate, Offer};
use crate::domain::choices::Choices;
use crate::engine::{Context, runtimes, situation};
use crate::error::{Blame, Cause, Error, Result};
use crate::evaluate;
use crate::gfx::{Backend, Gfx};
use crate::host::Host;
use crate::manifests::publishers;
use crate::process::Scratch;
use crate::publisher::{Asset, Catalog, Tag, wheel};
use crate::select::{self, Aim, History, Outcome, Situation, Step};

#[derive(Clone)]
pub struct Prospect {
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub asset: String,
    pub backend: Backend,
    pub origin: Origin,
    pub size: Option<u64>,
    pub sha256: Option<crate::digest::Sha256>,
    /// `None` for a kept build.
    pub offer: Option<Offer>,
    pub targets: Vec<Gfx>,
    /// Why it did not pass when it was last tried here.
    pub rejected: Option<Cause>,
    /// What would be fetched for it, should no ROCm that is here work.
    pub managed_rocm: Option<Fallback>,
}

#[derive(Clone, Serialize)]
pub struct Fallback {
    pub version: semver::Version,
    pub size: Option<u64>,
}

/// Every candidate in the ladder's order, and why some publishers offer none.
pub fn dry_run(context: &Context, host: &Host, choices: &Choices) -> Result<(Vec<Prospect>, Vec<Error>)> {
    let (situation, _conda_cache) = begin(context, host, choices, Aim::Install)?;
    let mut history = History::default();
    while let Some(candidate) = next_to_try(&situation, context.catalog, &mut history) {
        history.record(candidate, Outcome::Untried);
    }
    let installed = context.store.runtimes()?;
    let fallback = |candidate: &Candidate| {
        let targets = choices.scope(host, Backend::Rocm).targets;
        let wheels = runtimes::to_fetch(&situation.wheels, &installed, candidate, &targets).into_iter().next();
        let wheels = wheels.filter(|_| candidate.backend == Backend::Rocm && candidate.origin() == Origin::Prebuilt)?;
        Some(Fallback { version: wheels[0].version.clone(), size: wheel::size(&wheels) })
    };
    let offered = history.trials.iter().filter(|(candidate, _)| candidate.offer.is_some());
    let prospects = offered.filter_map(|(candidate, outcome)| {
        let recalled = if let Outcome::Recalled(cause) = outcome { Some(cause.clone()) } else { None };
        Some(Prospect {
            rejected: recalled,
            managed_rocm: fallback(candidate),
            ..prospect(&situation, candidate, context.catalog)?
        })
    });
    let mut errors: Vec<_> = history.listing_errors.iter().map(|failure| failure.error.clone()).collect();
    errors.dedup_by(|a, b| a.problem == b.problem);
    Ok((prospects.collect(), errors))
}

/// The first step up that `update` would try.
pub fn check(context: &Context, host: &Host, choices: &Choices) -> Result<Option<Prospect>> {
    let active = context.store.active()?;
    evaluate::absence(&active, host).map_or(Ok(()), Err)?;
    let (situation, _conda_cache) = begin(context, host, choices, Aim::Upgrade)?;
    let mut history = History::default();
    while let Some(candidate) = next_to_try(&situation, context.catalog, &mut history) {
        if candidate.identity.is_some()
            && let Some(prospect) = prospect(&situation, &candidate, context.catalog)
        {
            return Ok(Some(prospect));
        }
        let identified = candidate.asset().and_then(|_| evaluate::identify_release(&candidate, host, choices));
        history.record(candidate, identified.map_or(Outcome::Untried, |known| Outcome::Identified(known.into())));
    }
    let outage = history
        .listing_errors
        .into_iter()
        .find(|failure| failure.error.blame == Blame::Network && failure.publisher == active.build.publisher);
    outage.map_or(Ok(None), |failure| Err(failure.error))
}

/// The build that `install` would try first with these choices.
pub fn first_offer(context: &Context, host: &Host, choices: &Choices) -> Option<Candidate> {
    let situation = context.situation(host, choices, Aim::Install).ok()?;
    let mut history = History::default();
    let first = next_to_try(&situation, context.catalog, &mut history);
    for outage in history.outages().into_iter().filter(|_| !context.catalog.client.is_offline) {
        context.progress.warn(&outage.error.to_string());
    }
    first
}

/// The archive that `update` would fetch first.
pub fn first_download(context: &Context, host: &Host, choices: &Choices) -> Result<Option<Asset>> {
    let (situation, _conda_cache) = begin(context, host, choices, Aim::Upgrade)?;
    let first = next_to_try(&situation, context.catalog, &mut History::default());
    let prebuilt = first.filter(|first| first.record().is_none() && first.origin() == Origin::Prebuilt);
    Ok(prebuilt
        .and_then(|first| first.asset().cloned())
        .filter(|asset| asset.publisher != crate::publisher::conda::name()))
}

/// A newer release that only a tag or a named publisher keeps `update` from. Not knowing is no error.
pub fn withheld(context: &Context, host: &Host, choices: &Choices) -> Option<Prospect> {
    let is_free = choices.tag.is_none() && choices.publisher().is_none();
    // Whoever names conda-forge may have no way to GitHub.
    if is_free
        || choices.is_fixed()
        || choices.adopted().is_some()
        || choices.publisher() == Some(crate::publisher::conda::name())
    {
        return None;
    }
    let active = context.store.active().ok()?;
    let unpinned = Choices { tag: None, ..choices.clone() };
    let is_newer = |next: &Prospect| {
        let number = next.tag.number().filter(|_| publishers::counts_upstream(&next.publisher));
        next.publisher == active.build.publisher || number > active.build.number(&active.facts)
    };
    let mut wider =
        choices.tag.is_some().then(|| unpinned.clone()).into_iter().chain([Choices { from: None, ..unpinned }]);
    wider.find_map(|choices| check(context, host, &choices).ok()?.filter(is_newer))
}

fn begin(context: &Context, host: &Host, choices: &Choices, aim: Aim) -> Result<(Situation, Scratch)> {
    situation::backends(host, choices)?;
    let conda_cache = Scratch::new()?;
    context.catalog.offer_conda(conda_cache.path().into());
    Ok((context.situation(host, choices, aim)?, conda_cache))
}

fn next_to_try(situation: &Situation, catalog: &Catalog, history: &mut History) -> Option<Candidate> {
    loop {
        match select::next(situation, catalog, history) {
            Step::Try(candidate) => return Some(candidate),
            Step::Recall(candidate, rejection, _) => history.record(candidate, Outcome::Recalled(rejection.cause)),
            Step::Report(failure) => history.listing_errors.push(failure),
            _ => return None,
        }
    }
}

fn prospect(situation: &Situation, candidate: &Candidate, catalog: &Catalog) -> Option<Prospect> {
    let asset = candidate.asset();
    Some(Prospect {
        publisher: candidate.publisher.clone(),
        tag: candidate.tag.clone()?,
        commit: candidate.commit.clone(),
        asset: candidate.name.clone(),
        backend: candidate.backend,
        origin: candidate.origin(),
        size: asset.and_then(|asset| asset.size.or_else(|| catalog.client.size(&catalog.locate(asset).ok()?))),
        sha256: asset.and_then(|asset| asset.sha256),
        offer: candidate.offer,
        targets: situation.choices.scope(&situation.host, candidate.backend).targets,
        rejected: None,
        managed_rocm: None,
    })
}
