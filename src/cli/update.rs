//! `update`, of one profile or of all.

use serde_json::{Value, json};

use super::args::Update;
use super::install::{self, document};
use super::{Answer, App};
use crate::choices::{Choices, SourceChoice};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::ops::{self, Context, Downloads, Rehash, Retry, preview};
use crate::progress::Progress;
use crate::select;
use crate::store::Store;
use crate::ui::{Page, builds};

pub fn update(app: &App, args: &Update) -> Result<Answer> {
    let store = app.store()?;
    let has_builds = |profile: &Store| profile.require_builds().is_ok();
    let profiles = if args.all { store.profiles().filter(has_builds).collect() } else { Vec::new() };
    let held_back = app.ui.hold_warnings();
    let mut answer = if profiles.is_empty() { one(app, args, &store)? } else { all(app, args, &profiles)? };
    let is_news = answer.error.is_some() || answer.json["changed"] == true || !answer.json["available"].is_null();
    if app.global.quiet && !is_news {
        held_back.discard();
        answer.text.clear();
        answer.hints.retain(|_| app.global.json);
    }
    Ok(answer)
}

/// One profile's failure does not stop the others. The first decides the exit code.
fn all(app: &App, args: &Update, profiles: &[Store]) -> Result<Answer> {
    let (mut whole, mut rows) = (Answer::new(String::new(), Value::Null), Vec::new());
    for profile in profiles {
        let name = profile.profile();
        app.ui.step(&format!("profile {name}"));
        let answer = one(app, args, profile).or_else(install::unstarted)?;
        rows.push(builds::merged(json!({"name": name}), &answer.fields()));
        let said = answer.error.as_ref().map_or(answer.text.clone(), |error| Page::new().line(&error.message).finish());
        if !app.global.quiet || answer.error.is_some() || answer.json["changed"] == true || args.check {
            whole.text += &format!("{}profile {name}: {said}", if whole.text.is_empty() { "" } else { "\n" });
        }
        whole.hints.extend(answer.hints.into_iter().filter(|hint| !whole.hints.contains(hint)).collect::<Vec<_>>());
        whole.error = whole
            .error
            .or(answer.error.map(|error| Error { message: format!("profile {name}: {}", error.message), ..error }));
    }
    if !args.check && whole.error.is_none() {
        profiles[0].lock(&app.ui)?.workspace.clear_downloads(&[]);
    }
    let any = |field: &str| rows.iter().any(|row| row[field] == true);
    let available = rows.iter().map(|row| &row["available"]).find(|next| !next.is_null());
    let summary = json!({"changed": any("changed"), "degraded": any("degraded"), "build": rows[0]["build"], "available": available, "profiles": rows});
    Ok(Answer { json: document(summary), ..whole })
}

fn one(app: &App, args: &Update, store: &Store) -> Result<Answer> {
    let host = store.host()?;
    let choices = store.choices()?.unwrap_or_default().on(&host);
    let catalog = app.catalog(args.source.location(choices.mirror.as_deref())?)?;
    if let Some(pin) = pin(store, &choices)? {
        app.ui.note(&format!("{pin}; a plain `gfxup install` lifts that"));
    }
    if let Some(mirror) = catalog.mirror() {
        app.ui
            .step(&format!("using the mirror `{mirror}`, until `--mirror` or a plain `gfxup install` says otherwise"));
    }
    let configured = || {
        app.config()?
            .service
            .map(|name| {
                name.parse().map_err(|why| Error::usage(format!("in `config.toml`, {why}")).hint(Hint::CorrectConfig))
            })
            .transpose()
    };
    let service = args.service.clone().map_or_else(configured, |named| Ok(Some(named)))?;
    let context = Context {
        rehash: if args.verify { Rehash::Always } else { Rehash::IfItFails },
        accepted: args.accept.clone(),
        service,
        downloads: if args.all { Downloads::Kept } else { Downloads::Cleared },
        ..install::context(app, store, &catalog, if args.retry_rejected { Retry::Always } else { Retry::Never })
    };
    let mut answer = if args.check {
        check(app, &context, &host, &choices)?
    } else {
        install::answer(app, store, ops::update(&context, host.clone()))?
    };
    if answer.error.is_none() && answer.json["available"].is_null() {
        tell_withheld(&mut answer, &context, &host, &choices);
    }
    warn_of_old_servers(app, store, &mut answer);
    Ok(answer)
}

/// What keeps `update` from the newest release.
fn pin(store: &Store, choices: &Choices) -> Result<Option<String>> {
    Ok(match (&choices.tag, choices.own_files(), store.state()?.stepped_back) {
        _ if choices.locked.is_some() => Some("a lock file pins this build".into()),
        (Some(tag), ..) => Some(format!("`--tag` pins {tag}")),
        (_, Some(place), _) => Some(format!("this build came from `{place}`, so no publisher is asked")),
        (.., held) => held.map(|left| format!("you stepped back from {}, so it is passed over", left.tag)),
    })
}

fn tell_withheld(answer: &mut Answer, context: &Context, host: &Host, choices: &Choices) {
    let newer = preview::withheld(context, host, choices);
    if let Some(newer) = &newer {
        let named = choices.publisher().filter(|named| *named != newer.publisher);
        let why = named.map_or(format!("it is pinned to {}", choices.pin().unwrap_or_default()), |named| {
            format!("`--from {named}` keeps it to that publisher")
        });
        let line = Page::new().line(format!("{} {} is newer, but {why}", newer.publisher, newer.tag)).finish();
        answer.text = if answer.json.get("available").is_some() { line } else { answer.text.clone() + &line };
    }
    answer.json["withheld"] = json!(newer);
}

fn warn_of_old_servers(app: &App, store: &Store, answer: &mut Answer) {
    let inactive = store.ids().into_iter().filter(|id| !store.is_active(id));
    let old: Vec<_> = inactive.filter(|id| store.is_running(id) && !store.is_active_anywhere(id)).collect();
    for id in &old {
        let who = store.processes(id).first().map_or("a program".into(), ToString::to_string);
        app.ui.warn(&format!("{who} is still running the old build {id}; restart it to use the active one"));
    }
    answer.json["still_running"] = json!(old);
}

fn check(app: &App, context: &Context, host: &Host, choices: &Choices) -> Result<Answer> {
    let (active, available) = (context.store.active()?, preview::check(context, host, choices)?);
    if !active.is_current(&host.topology, &host.root) {
        app.ui.note("the host has changed since the active build was proven, so `gfxup update` proves it again");
    }
    let text = match &available {
        Some(next) => format!(
            "{} {} ({}) is available; `gfxup update` proves it and switches",
            next.publisher, next.tag, next.backend
        ),
        None if matches!(choices.source, SourceChoice::Git { .. }) => {
            "this build follows a git ref, which only `gfxup update` fetches".into()
        }
        None => format!("there is nothing newer to try than {}", builds::title(&active)),
    };
    let degraded = select::is_degraded(host, choices, &active);
    let json = json!({"build": builds::json(context.store, &active), "degraded": degraded, "available": available});
    Ok(Answer::new(Page::new().line(text).finish(), document(json)))
}
