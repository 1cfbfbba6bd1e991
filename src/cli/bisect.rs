//! `bisect`.

use super::{Answer, App, args, install, settings};
use crate::domain::choices::Choices;
use crate::engine::situation::Retry;
use crate::error::{Error, Result};
use crate::evaluate::gate::files;
use crate::ops;
use crate::ops::bisect::{self, Search, Test};
use crate::publisher::{self, Tag};
use crate::text;
use crate::ui::Page;
use crate::ui::json::runs::Bisected;

pub fn bisect(app: &App, args: &args::Bisect) -> Result<Answer> {
    let store = app.store()?;
    let host = store.host()?;
    let remembered = store.choices()?.unwrap_or_default();
    let named = args.from.as_deref().map(|from| settings::provider(from, None, &app.config()?)).transpose()?;
    let own =
        remembered.from.clone().filter(|_| remembered.publisher().is_some_and(|name| name != publisher::conda::name()));
    let catalog = app.catalog(args.source.location(remembered.mirror.as_deref())?)?;
    let choices = Choices {
        from: named.or(own),
        backend: args.backend.named(),
        gpus: remembered.gpus,
        require: remembered.require,
        ..Choices::default()
    };
    if choices.from.is_none() && store.active().is_ok_and(|active| active.build.image.is_some()) {
        return Err(Error::usage("`bisect` searches a publisher's releases, and the active build is an image")
            .hint("name the publisher with `--from`"));
    }
    if choices.adopted().is_some() {
        return Err(Error::usage("here `--from` takes a publisher, not a path"));
    }
    let test = match (&args.workload, &args.command[..]) {
        (Some(name), _) => Test::Workloads(vec![ops::workload::named(&store, name)?]),
        (None, []) => Test::Workloads(
            store
                .workloads()?
                .into_iter()
                .filter(|workload| workload.failure().is_none() && files::inspect(workload).is_ok())
                .collect(),
        ),
        (None, words) => Test::Command(words.into()),
    };
    let machine = crate::ui::host::in_brief(&host, &choices.gpus);
    let search = Search { ends: [args.good.clone(), args.bad.clone()], test };
    let found = bisect::bisect(
        &install::context(app, &store, &catalog, &app.manager(&args.serving)?, Retry::Never),
        host,
        choices,
        &search,
    )?;
    let told = |(tag, commit): &(Tag, Option<String>)| {
        format!("{tag}{}", commit.as_ref().map(|commit| format!(" ({commit})")).unwrap_or_default())
    };
    let lines = [
        Some(format!("First bad: {}", told(&found.first_bad))),
        Some(format!("Last good: {}", told(&found.last_good))),
        (!found.skipped.is_empty()).then(|| format!("Untested between them: {}", text::list(&found.skipped))),
        Some(format!("Failure: {}: {}", found.cause, found.detail)),
        Some(format!("Builds: {}, {}", found.publisher, found.backend)),
        Some(format!("Machine: {machine}")),
        found.compare_url.as_ref().map(|url| format!("Changes: {url}")),
    ];
    Ok(Answer::new(Page::new().literal(text::join(lines.iter().flatten(), "\n")).finish(), Bisected::from(&found)))
}
