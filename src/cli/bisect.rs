//! `bisect`.

use serde_json::json;

use super::{Answer, App, args, install, settings};
use crate::choices::Choices;
use crate::error::{Error, Result};
use crate::ops::bisect::{self, Question, Test};
use crate::ops::{Retry, workout};
use crate::publisher::{self, Tag};
use crate::text;
use crate::ui::Page;

pub fn bisect(app: &App, args: &args::Bisect) -> Result<Answer> {
    let store = app.store()?;
    let (host, remembered) = (store.host()?, store.choices()?.unwrap_or_default());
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
    if choices.adopted().is_some() {
        return Err(Error::usage("here `--from` takes a publisher, not a path"));
    }
    let test = match (&args.workload, &args.command[..]) {
        (Some(name), _) => Test::Workloads(vec![workout::named(&store, name)?]),
        (None, []) => {
            Test::Workloads(store.workloads()?.into_iter().filter(|workload| workload.lost_model().is_none()).collect())
        }
        (None, words) => Test::Command(words.into()),
    };
    let machine = crate::ui::host::in_brief(&host, &choices.gpus);
    let question = Question { ends: [args.good.clone(), args.bad.clone()], test };
    let found = bisect::bisect(&install::context(app, &store, &catalog, Retry::Never), host, choices, &question)?;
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
    let end = |(tag, commit): &(Tag, Option<String>)| json!({"tag": tag, "commit": commit});
    let json = json!({
    "first_bad": end(&found.first_bad), "last_good": end(&found.last_good), "cause": found.cause, "detail": found.detail,
    "skipped": found.skipped, "compare_url": found.compare_url, "publisher": found.publisher, "backend": found.backend,
    });
    Ok(Answer::new(Page::new().literal(text::join(lines.iter().flatten(), "\n")).finish(), json))
}
