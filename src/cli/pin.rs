//! `pin`.

use super::args::Pin;
use super::{Answer, App, install};
use crate::domain::choices::Choices;
use crate::domain::run::Command;
use crate::engine::Context;
use crate::engine::situation::Retry;
use crate::error::Result;
use crate::ops::{self, Best, pin, releases};
use crate::publisher::Tag;
use crate::store::Store;
use crate::ui::json::builds::Build;
use crate::ui::json::runs::{Pinned, Run};
use crate::ui::{Page, builds};

pub fn pin(app: &App, args: &Pin) -> Result<Answer> {
    let store = app.store()?;
    let active = store.active()?;
    let is_on = !args.off && args.tag.as_ref().is_none_or(|tag| tag.as_str() != "latest");
    let is_active = |tag: &Tag| *tag == active.build.tag || *tag == Tag::of_build(active.build.tag.number());
    if let Some(other) = args.tag.as_ref().filter(|tag| is_on && !is_active(tag)) {
        return move_to(app, args, &store, other);
    }
    let changed = pin::set(&store, is_on, &app.ui)?;
    let active = store.active()?;
    let state = match (is_on, changed) {
        (true, _) => PINNED,
        (false, true) => "is no longer pinned; `gfxup update` moves on from it",
        (false, false) => "was not pinned",
    };
    let run = Run { changed, build: Some(Build::kept(&store, &active)), ..Run::default() };
    Ok(Answer::new(
        Page::new().line(format!("{} {state}", builds::title(&active))).finish(),
        Pinned { run, pin: active.choices.pin() },
    ))
}

const PINNED: &str = "is pinned: `gfxup update` only repairs it, until `gfxup pin --off`";

/// Another release is installed like any other, so it has to pass the checks and the workloads.
fn move_to(app: &App, args: &Pin, store: &Store, tag: &Tag) -> Result<Answer> {
    let host = store.host()?;
    let manager = app.manager(&args.serving)?;
    let choices = pin::with_pin(&store.choices()?.unwrap_or_default(), Some(tag.clone()))?;
    let catalog = app.catalog(args.source.location(choices.mirror.as_deref())?)?;
    let choices = Choices { tag: releases::resolve_tag(store, &catalog, &choices, &app.ui), ..choices };
    let context = Context {
        accepted: args.accept.causes.clone(),
        ..install::context(app, store, &catalog, &manager, Retry::Never)
    };
    let report = ops::install(&context, host.clone(), choices.clone(), Best::ByLadder);
    app.note_unknown_publishers(&catalog, &choices);
    super::status::tell(app, store, &manager, Command::Pin, &report);
    let pin = store.choices()?.and_then(|choices| choices.pin());
    let mut answer =
        Answer::new(install::text(app, store, &host, &report, None), Pinned { run: Run::of(store, &report), pin });
    if report.error.is_none() {
        answer.text += &Page::new().line(format!("it {PINNED}")).finish();
    }
    Ok(Answer { error: report.error, hints: report.hints, ..answer })
}
