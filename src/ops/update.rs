//! `update`: first a build that works, then a better one.

use crate::domain::choices::Choices;
use crate::domain::event::{Event, Repair};
use crate::engine::report::{self, RunReport};
use crate::engine::{self, Context, Effects, Reach, RealEffects, Rehash, Search, Site, situation};
use crate::error::{Hint, Result};
use crate::evaluate::{self, Downloader, RemoteFile};
use crate::host::Host;
use crate::select::Aim;

pub fn update(context: &Context, host: Host, reach: Reach) -> RunReport {
    match context.store.require_builds().and_then(|()| RealEffects::begin(context, host, Choices::default())) {
        Ok(effects) => {
            let mut search = Search::new(effects);
            let result = recipe(&mut search, reach);
            let has_looked = reach == Reach::Newest && search.history.outages().is_empty();
            RunReport { has_looked, ..report::finish(search, result, Hint::Accept) }
        }
        Err(error) => RunReport::of_error(error, context.store),
    }
}

fn recipe(search: &mut Search<RealEffects>, reach: Reach) -> Result<()> {
    let site = &mut search.effects.site;
    site.choices = site.context.store.choices()?.unwrap_or_default().on(&site.host);
    require_gpus(site)?;
    look_over_store(search)?;
    if !engine::update(search, reach, |effects| effects.access.manager.is_running())? {
        return Err(report::nothing_passed(search));
    }
    search.effects.access.manager.revive(&search.effects.access)?;
    report_outage(search)
}

/// Downloads what an update would try first, so that no service is down for that. What fails here is met again there.
pub fn prefetch(context: &Context, host: &Host, choices: &Choices) -> Result<()> {
    let Some(asset) = super::preview::first_download(context, host, choices)? else { return Ok(()) };
    let Context { store, catalog, progress, .. } = *context;
    let lock = store.lock(progress)?;
    Downloader { catalog, progress, downloads: &lock.workspace.downloads() }
        .file(&RemoteFile::of_asset(&asset, catalog)?)
        .map(drop)
}

/// With a GPU out of reach no build can pass, and none is to blame.
fn require_gpus(Site { context, host, choices, .. }: &Site) -> Result<()> {
    let latest = context.store.active_if_any()?.or(context.store.kept()?.into_iter().next());
    latest.and_then(|record| evaluate::absence(&record, host)).map_or(Ok(()), Err)?;
    situation::backends(host, choices).map(drop)
}

fn look_over_store(search: &mut Search<RealEffects>) -> Result<()> {
    let Context { store, rehash, .. } = *search.effects.site.context;
    if let Some(error) = store.active().err() {
        search.tell(Event::Repair(Repair::NoActiveBuild { detail: error.to_string() }));
    }
    if store.was_dereferenced() {
        search.tell(Event::Repair(Repair::LinkRestored));
    }
    let RealEffects { site, access, fixes, .. } = &mut search.effects;
    if rehash == Rehash::Always { fixes.mend_rocm(site, access).map(drop) } else { Ok(()) }
}

fn report_outage(search: &Search<RealEffects>) -> Result<()> {
    let context = search.effects.site.context;
    match search.history.outage_that_hid_an_update(&search.effects.situation(Aim::Upgrade)?) {
        Some(outage) if context.rehash == Rehash::IfItFails => return Err(outage),
        // The build works, and that is what `--verify` was asked.
        Some(_) if !context.catalog.client.is_offline => {
            context.progress.warn("the build works, but newer releases could not be checked")
        }
        _ => {}
    }
    Ok(())
}
