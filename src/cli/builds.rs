//! `list`, `use`, `rollback`, `prune` and `env`, none of which needs the network.

use std::num::NonZeroUsize;

use super::args::Serving;
use super::{Answer, App};
use crate::domain::build::Record;
use crate::domain::run::Command;
use crate::environment::{self, Inherited};
use crate::error::{Cause, Error, Result};
use crate::launcher::host_change;
use crate::progress::Progress;
use crate::publisher::Tag;
use crate::select::Keep;
use crate::store::Store;
use crate::ui::environment::{Format, render};
use crate::ui::json::builds::Build;
use crate::ui::json::store::{Builds, Environment, Removed, Switched};
use crate::ui::kept::Kept;
use crate::ui::{self, Page, builds, json};
use crate::{ops, text};

pub fn list(app: &App) -> Result<Answer> {
    let store = app.store()?;
    let mut rows = Vec::new();
    let mut hints = Vec::new();
    store.state()?;
    let claims = store.claims();
    let own = store.ids();
    let mut others: Vec<_> = claims.iter().filter(|(id, _)| !own.contains(id)).collect();
    others.sort_by_key(|(id, keepers)| keepers.iter().all(|manager| !manager.is_active(id)));
    for id in own.iter().chain(others.into_iter().map(|(id, _)| id)) {
        let keepers = claims.get(id).map_or(&[][..], Vec::as_slice);
        match keepers.first().filter(|_| !own.contains(id)).unwrap_or(&store).record(id) {
            Ok(record) => rows.push(Kept::new(&store, record, keepers)),
            Err(error) if error.cause == Cause::DAMAGED_RECEIPT => {
                hints.push(format!("{error}; run `gfxup update --verify`").into())
            }
            Err(error) => return Err(error),
        }
    }
    let mut page = Page::new();
    page.table(rows.iter().map(Kept::cells));
    if rows.is_empty() {
        page.line("no build is installed; `gfxup install` installs one");
    }
    Ok(Answer {
        hints,
        ..Answer::new(page.finish(), Builds { builds: rows.into_iter().map(|row| row.json(&store)).collect() })
    })
}

pub fn choose(app: &App, name: &str, serving: &Serving) -> Result<Answer> {
    switch(app, Command::Use, serving, |store| find(store, name))
}

/// A build by its id, its tag or the start of its id. The profile's own come before the others'.
pub fn find(store: &Store, name: &str) -> Result<Record> {
    let name = name.trim().to_ascii_lowercase();
    let own = store.kept()?;
    let shared = store.shared()?;
    let start = name.parse::<Tag>().map_or(name.clone(), |tag| tag.to_string());
    let ids = || format!("name one of {}", text::list(own.iter().chain(&shared).map(|record| &record.build.id)));
    let fits: [&dyn Fn(&str) -> bool; 3] =
        [&|id| id == name, &|id| id.starts_with(&format!("{start}-")), &|id| !name.is_empty() && id.starts_with(&name)];
    for (fits, records) in fits.iter().flat_map(|fits| [(fits, &own), (fits, &shared)]) {
        match records.iter().filter(|record| fits(&record.build.id)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            _ => return Err(Error::usage(format!("`{name}` fits several kept builds")).hint(ids())),
        }
    }
    Err(Error::usage(format!("no kept build is called `{name}`"))
        .hint(ids())
        .hint("or get another with `gfxup pin TAG`"))
}

pub fn rollback(app: &App, serving: &Serving) -> Result<Answer> {
    switch(app, Command::Rollback, serving, |store| {
        store.require_builds()?;
        let none = || {
            Error::unsupplied(Cause::NO_CANDIDATE, "there is no earlier working build to go back to")
                .hint("get an older release with `gfxup pin TAG`")
        };
        let mut failed = store.state()?.verdicts;
        failed.retain(|verdict| verdict.is_from_service(&store.label()));
        let has_failed = |record: &Record| failed.iter().any(|verdict| verdict.build == Some(record.key()));
        store
            .kept()?
            .into_iter()
            .find(|record| !store.is_active(&record.build.id) && !has_failed(record))
            .ok_or_else(none)
    })
}

pub fn prune(app: &App, keep: Option<NonZeroUsize>) -> Result<Answer> {
    let pruned = ops::prune(&app.store()?, keep.map_or(Keep::Usual, Keep::Newest), &app.ui)?;
    let mut page = Page::new();
    pruned.removed.iter().for_each(|id| _ = page.line(format!("removed {id}")));
    pruned.in_use.iter().for_each(|id| _ = page.line(format!("kept {id}, which is running")));
    if pruned.removed.is_empty() && pruned.in_use.is_empty() {
        page.line("no build was removed; `--keep` sets how many stay");
    }
    Ok(Answer::new(
        page.finish(),
        Removed { changed: !pruned.removed.is_empty(), removed: pruned.removed, in_use: pruned.in_use },
    ))
}

pub fn env(app: &App, format: Format) -> Result<Answer> {
    let store = app.store()?;
    let ready = host_change::ready(&store, None, &app.ui)?;
    // A service or a container does not start from this shell's variables.
    let user = if format == Format::Shell { Inherited::from_process() } else { Inherited::default() };
    let found = match &ready.record.build.image {
        // The paths of an image mean nothing on this machine, so only its launchers can start it.
        Some(_) => environment::Environment::default(),
        None => {
            environment::environment(&ready.record.plan, &store.files(&ready.record.build.id), &ready.topology, &user)
        }
    };
    found.warnings.iter().for_each(|warning| app.ui.warn(warning));
    let mut text = render(&found, format)?;
    if format == Format::Shell {
        text += &format!("export PATH={}:\"$PATH\"\n", text::shell_word(store.launchers()));
    }
    Ok(Answer::new(
        text,
        Environment {
            environment: found.changes,
            launchers: json::path(store.launchers()),
            build: Build::kept(&store, &ready.record),
        },
    ))
}

fn switch(
    app: &App,
    command: Command,
    serving: &Serving,
    choose: impl FnOnce(&Store) -> Result<Record>,
) -> Result<Answer> {
    let store = &app.store()?;
    let manager = app.manager(serving)?;
    let before = store.choices().ok().flatten();
    let report = ops::switch(store, &manager, choose, &app.ui)?;
    super::status::tell(app, store, &manager, command, &report);
    let changed = report.has_changed();
    let record = report.error.map_or_else(|| store.active(), Err)?;
    ui::choices::loss(before.as_ref(), Some(&record.choices)).iter().for_each(|loss| app.ui.warn(loss));
    let mut page = Page::new();
    page.line(format!("{} is {} active", builds::title(&record), if changed { "now" } else { "already" }));
    let left = store.state()?.stepped_back.filter(|_| changed);
    left.iter().for_each(|left| _ = page.line(ui::choices::rolled_back(&left.tag)));
    Ok(Answer::new(page.finish(), Switched { changed, build: Build::kept(store, &record) }))
}
