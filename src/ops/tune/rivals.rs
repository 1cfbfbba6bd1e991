//! The other builds that could run a workload on this machine.

use crate::domain::build::{Origin, Record};
use crate::domain::candidate::Candidate;
use crate::domain::choices::{Choices, Provider, SourceChoice};
use crate::engine::{Context, situation};
use crate::error::Result;
use crate::gfx::Backend;
use crate::host::Host;
use crate::label::Label;
use crate::ops::{preview, releases};

pub struct Rival {
    pub candidate: Candidate,
    pub route: Route,
}

/// How a service would get a build, and keep getting its successors.
#[derive(Clone)]
pub enum Route {
    /// It is the active build of this profile.
    Profile(Label),
    /// A profile with these choices would install it.
    Choices(Box<Choices>),
}

impl Rival {
    /// `None` for a build that is here already.
    pub fn download_size(&self, context: &Context) -> Option<u64> {
        let asset = self.candidate.asset().filter(|_| self.candidate.record().is_none())?;
        asset.size.or_else(|| context.catalog.client.size(&context.catalog.locate(asset).ok()?))
    }
}

/// The other backend first, then the builds of other profiles, then the other publishers. Each build comes once.
pub fn find(context: &Context, host: &Host, active: &Record, own: &Choices) -> Result<Vec<Rival>> {
    let free = Choices {
        gfx: own.gfx.clone(),
        gpus: own.gpus.clone(),
        require: own.require.clone(),
        mirror: own.mirror.clone(),
        source: SourceChoice::Never,
        ..Choices::default()
    };
    let mut backends = situation::backends(host, &free).unwrap_or_default();
    backends.retain(|backend| *backend != Backend::Cpu || active.plan.backend == Backend::Cpu);
    backends.sort_by_key(|backend| *backend != active.plan.backend);
    let best_of = |backend: Backend, publisher: Option<&str>| {
        if active.build.image.is_some() {
            return None;
        }
        let from = publisher.map(|name| Provider::Publisher(name.into()));
        let choices = Choices { backend: Some(backend), from, ..free.clone() };
        let candidate =
            preview::first_offer(context, host, &choices).filter(|offer| offer.origin() == Origin::Prebuilt)?;
        Some(Rival { candidate, route: Route::Choices(choices.into()) })
    };

    let others = backends.iter().filter(|backend| **backend != active.plan.backend);
    let mut found: Vec<_> = others.filter_map(|backend| best_of(*backend, None)).collect();
    for profile in context.store.profiles() {
        if let Some(record) = profile
            .active_if_any()?
            .filter(|record| record.failure.is_none() && backends.contains(&record.plan.backend))
        {
            found.push(Rival { candidate: Candidate::kept(&record), route: Route::Profile(profile.label()) });
        }
    }
    for publisher in releases::asked(context.catalog, &free).into_iter().filter(|name| *name != active.build.publisher)
    {
        found.extend(backends.iter().find_map(|backend| best_of(*backend, Some(publisher))));
    }

    if active.build.image.is_some() {
        // The owner has chosen to serve from an image, which a build on this machine is no substitute for.
        found.retain(|rival| rival.candidate.origin() == Origin::Image);
    }
    let mut seen = vec![Some(active.key())];
    found.retain(|rival| {
        let is_new = !seen.contains(&rival.candidate.key());
        seen.push(rival.candidate.key());
        is_new
    });
    Ok(found)
}
