//! `releases`.

use super::{Answer, App, args, install, settings};
use crate::domain::choices::Choices;
use crate::engine::situation::Retry;
use crate::error::{Error, Result};
use crate::ops::releases;
use crate::progress::Progress;
use crate::ui::json::store::Releases;
use crate::ui::{Page, builds, word};
use crate::{publisher, text};

pub fn releases(app: &App, args: &args::Releases) -> Result<Answer> {
    let store = app.store()?;
    let config = app.config()?;
    let host = store.host()?;
    let remembered = store.choices()?.unwrap_or_default();
    let from = args.from.as_deref().map(|from| settings::provider(from, None, &config)).transpose()?;
    let catalog = app.catalog(args.source.location(remembered.mirror.as_deref())?)?;
    // The profile's own fork is the one that its user wants to see.
    let own_fork = remembered.from.clone().filter(|_| remembered.publisher().is_some_and(publisher::is_fork));
    let gfx = Some(args.hardware.targets()).filter(|named| !named.is_empty()).unwrap_or(remembered.gfx.clone());
    let choices = Choices {
        from: from.or(own_fork),
        backend: args.hardware.backend.named(),
        gfx,
        tag: None,
        locked: None,
        ..remembered
    };
    if choices.adopted().is_some() || choices.publisher() == Some(publisher::conda::name()) {
        return Err(Error::usage("only a publisher on GitHub, or in a mirror, has a list of releases")
            .hint("leave `--from` out to see them all"));
    }
    let manager = app.manager(&super::args::Serving::default())?;
    let context = install::context(app, &store, &catalog, &manager, Retry::Never);
    let (rows, mut troubles) = releases::list(&context, &host, &choices, args.limit.get())?;
    app.note_unknown_publishers(&catalog, &choices);
    let error = (rows.is_empty() && !troubles.is_empty()).then(|| troubles.remove(0));
    troubles.iter().for_each(|trouble| app.ui.warn(&format!("the list is incomplete: {trouble}")));
    let mut page = Page::new();
    page.table(rows.iter().map(|row| {
        vec![
            row.publisher.clone(),
            row.tag.to_string(),
            builds::day(row.date.as_deref()),
            row.backend.to_string(),
            row.size.map(text::size).unwrap_or_default(),
            if row.held { "held back".into() } else { word(row.state) },
        ]
    }));
    if rows.is_empty() && error.is_none() {
        page.line("no publisher has a build for this machine");
    }
    Ok(Answer { error, ..Answer::new(page.finish(), Releases { releases: rows }) })
}
