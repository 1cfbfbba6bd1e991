//! `list`, `use`, `rollback`, `prune` and `env`, none of which needs the network.

use std::num::NonZeroUsize;

use serde_json::json;

use super::{Answer, App};
use crate::build::Record;
use crate::cause::Cause;
use crate::environment::{self, Inherited};
use crate::error::{Error, Result};
use crate::launcher::host_change;
use crate::ops;
use crate::progress::Progress;
use crate::select::Keep;
use crate::store::Store;
use crate::text;
use crate::ui::environment::{Format, render};
use crate::ui::{Page, builds};

pub fn list() -> Result<Answer> {
    let store = Store::locate()?;
    let (active, mut page) = (store.active_id(), Page::new());
    let (mut records, mut hints) = (Vec::new(), Vec::new());
    for id in store.ids() {
        match store.record(&id) {
            Ok(record) => records.push(record),
            Err(error) if error.cause == Cause::DAMAGED_RECEIPT => {
                hints.push(format!("{error}; run `gfxup update --verify`").into())
            }
            Err(error) => return Err(error),
        }
    }
    builds::list(&mut page, &records, active.as_deref());
    if records.is_empty() {
        page.line("no build is installed; `gfxup install` installs one");
    }
    let rows = records.iter().map(|record| {
        let mut row = builds::json(&store, record);
        row["active"] = (active.as_ref() == Some(&record.build.id)).into();
        row
    });
    Ok(Answer { hints, ..Answer::new(page.finish(), json!({"builds": rows.collect::<Vec<_>>()})) })
}

pub fn choose(app: &App, name: &str) -> Result<Answer> {
    let name = name.trim().to_ascii_lowercase();
    switch(app, &Store::locate()?, |kept| {
        let exact: Vec<_> = kept.iter().filter(|record| record.build.id == name).collect();
        let starting: Vec<_> =
            kept.iter().filter(|record| !name.is_empty() && record.build.id.starts_with(&name)).collect();
        let ids = || format!("name one of {}", text::list(kept.iter().map(|record| &record.build.id)));
        match (&exact[..], &starting[..]) {
            ([only], _) | ([], [only]) => Ok((*only).clone()),
            (_, []) => Err(Error::usage(format!("no kept build is called `{name}`"))
                .hint(ids())
                .hint("or get another with `gfxup install --tag`")),
            _ => Err(Error::usage(format!("`{name}` fits several kept builds")).hint(ids())),
        }
    })
}

pub fn rollback(app: &App) -> Result<Answer> {
    let store = Store::locate()?;
    switch(app, &store, |kept| {
        let none = || {
            Error::unsupplied(Cause::NO_CANDIDATE, "no earlier build is kept")
                .hint("get an older release with `gfxup install --tag`")
        };
        kept.into_iter().find(|record| store.active_id().as_ref() != Some(&record.build.id)).ok_or_else(none)
    })
}

pub fn prune(app: &App, keep: Option<NonZeroUsize>) -> Result<Answer> {
    let pruned = ops::prune(&Store::locate()?, keep.map_or(Keep::Usual, Keep::Exactly), &app.ui)?;
    let mut page = Page::new();
    pruned.removed.iter().for_each(|id| _ = page.line(format!("removed {id}")));
    pruned.in_use.iter().for_each(|id| _ = page.line(format!("kept {id}, which is running")));
    if pruned.removed.is_empty() && pruned.in_use.is_empty() {
        page.line("no build was removed; `--keep` sets how many stay");
    }
    Ok(Answer::new(
        page.finish(),
        json!({"changed": !pruned.removed.is_empty(), "removed": pruned.removed, "in_use": pruned.in_use}),
    ))
}

pub fn env(app: &App, format: Format) -> Result<Answer> {
    let store = Store::locate()?;
    let ready = host_change::ready(&store, &app.ui)?;
    // A service or a container does not start from this shell's variables.
    let user = if format == Format::Shell { Inherited::from_process() } else { Inherited::default() };
    let found =
        environment::environment(&ready.record.plan, &store.files(&ready.record.build.id), &ready.topology, &user);
    found.warnings.iter().for_each(|warning| app.ui.warn(warning));
    let mut text = render(&found, format)?;
    if format == Format::Shell {
        text += &format!("export PATH={}:\"$PATH\"\n", text::shell_word(store.bin()));
    }
    Ok(Answer::new(
        text,
        json!({"environment": found.changes, "launchers": store.bin(), "build": builds::json(&store, &ready.record)}),
    ))
}

fn switch(app: &App, store: &Store, choose: impl FnOnce(Vec<Record>) -> Result<Record>) -> Result<Answer> {
    let ops::Switched { record, changed } = ops::switch(store, choose, &app.ui)?;
    let text = Page::new()
        .line(format!("{} is {} active", builds::title(&record), if changed { "now" } else { "already" }))
        .finish();
    Ok(Answer::new(text, json!({"changed": changed, "build": builds::json(store, &record)})))
}
