//! `update`, of one profile or of all.

use std::collections::BTreeMap;

use super::args::Update;
use super::timer::Nightly;
use super::{Answer, App, install};
use crate::clock;
use crate::digest::Sha256;
use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::event::{Event, Reporter};
use crate::domain::run::Command;
use crate::domain::service;
use crate::engine::alike::{self, Likeness};
use crate::engine::report::RunReport;
use crate::engine::service::{Patience, ServiceManager};
use crate::engine::situation::Retry;
use crate::engine::{Context, Downloads, Reach, Rehash};
use crate::error::{Error, Hint, Result};
use crate::freshness;
use crate::host::Host;
use crate::ops::{self, Best, preview};
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog};
use crate::select;
use crate::store::Store;
use crate::ui::json::Outcome;
use crate::ui::json::builds::Build;
use crate::ui::json::runs::{self, ProfileUpdate, Run, UpdateAll};
use crate::ui::{Page, builds};

/// What the update of one profile came to.
#[derive(Clone, Default)]
struct Updated {
    text: String,
    document: runs::Update,
    error: Option<Error>,
    hints: Vec<Hint>,
    /// Archives that a later run will want again.
    wanted_downloads: Vec<Sha256>,
}

impl Updated {
    fn is_news(&self) -> bool {
        self.error.is_some() || self.document.run.changed || self.document.available.is_some()
    }
}

/// One profile, and where its builds come from.
struct Planned {
    store: Store,
    host: Host,
    choices: Choices,
    catalog: Catalog,
}

pub fn update(app: &App, args: &Update) -> Result<Answer> {
    let store = app.store()?;
    update_store(app, args, &store).inspect_err(|error| {
        if !args.check {
            super::status::tell_of_obstacle(app, &store, error);
        }
    })
}

fn update_store(app: &App, args: &Update, store: &Store) -> Result<Answer> {
    let mut manager = app.manager(&args.serving)?;
    app.config()?;
    let nightly = args.nightly.then(|| Nightly::begin(store));
    if let Some(nightly) = &nightly
        && manager.patience != Patience::NONE
    {
        manager.patience = nightly.patience(app);
    }
    let first_look = || {
        let profile = store.profiles().find(|profile| profile.active_id().is_some()).unwrap_or(store.clone());
        let Planned { host, choices, catalog, .. } = read_plan(app, args, &profile)?;
        preview::check(&context(app, args, &manager, &profile, &catalog), &host, &choices).map(drop)
    };
    let outage = match nightly {
        Some(nightly) if rest(args, store).is_none() => nightly.wait_for_network(app, first_look),
        _ => None,
    };
    let has_builds = |profile: &Store| profile.require_builds().is_ok();
    let profiles = if args.all { store.profiles().filter(has_builds).collect() } else { Vec::new() };
    let held_back = app.ui.hold_warnings();
    let (mut answer, is_news) = if profiles.is_empty() {
        let updated = one(app, args, &manager, plan(app, args, &manager, store)?)?;
        let is_news = updated.is_news();
        (Answer { error: updated.error, hints: updated.hints, ..Answer::new(updated.text, updated.document) }, is_news)
    } else {
        all(app, args, &manager, &profiles)?
    };
    // The build has been proven and repaired all the same, but systemd should show that no update was looked for.
    answer.error = answer.error.or(outage);
    if app.global.quiet && !is_news {
        held_back.discard();
        answer.text.clear();
        answer.hints.retain(|_| app.global.json);
    }
    Ok(answer)
}

/// One profile's failure does not stop the others. The first decides the exit code. Also says whether there is news.
fn all(app: &App, args: &Update, manager: &ServiceManager, profiles: &[Store]) -> Result<(Answer, bool)> {
    let mut whole = Updated::default();
    let mut rows = Vec::new();
    for (name, own) in profiles.iter().map(Store::profile).zip(each(app, args, manager, profiles)) {
        let said = own.error.as_ref().map_or(own.text.clone(), |error| Page::new().line(error.to_string()).finish());
        if !app.global.quiet || own.is_news() || args.check {
            whole.text += &format!("{}profile {name}: {said}", if whole.text.is_empty() { "" } else { "\n" });
        }
        let summary = &mut whole.document;
        let run = &own.document.run;
        summary.run.changed |= run.changed;
        summary.run.degraded |= run.degraded;
        summary.run.build = if rows.is_empty() { run.build.clone() } else { summary.run.build.take() };
        summary.available = summary.available.take().or(own.document.available.clone());
        whole.wanted_downloads.extend(own.wanted_downloads);
        whole.hints.extend(own.hints.iter().filter(|hint| !whole.hints.contains(hint)).cloned().collect::<Vec<_>>());
        let outcome = Outcome::new(own.document, own.error.as_ref(), &super::steps(&own.hints, own.error.as_ref()));
        rows.push(ProfileUpdate { name: name.into(), outcome });
        whole.error =
            whole.error.or(own.error.map(|error| error.map_problem(|problem| format!("profile {name}: {problem}"))));
    }
    if !args.check {
        let cleared = profiles[0].lock(&app.ui).map(|lock| lock.workspace.clear_downloads(&whole.wanted_downloads));
        whole.error = whole.error.or(cleared.err());
    }
    let is_news = whole.is_news();
    let document = UpdateAll { run: whole.document.run, available: whole.document.available, profiles: rows };
    Ok((Answer { error: whole.error, hints: whole.hints, ..Answer::new(whole.text, document) }, is_news))
}

/// In the order of `profiles`.
fn each(app: &App, args: &Update, manager: &ServiceManager, profiles: &[Store]) -> Vec<Updated> {
    let likeness: Vec<_> = profiles.iter().map(|profile| Likeness::of(profile, manager)).collect();
    let first_like =
        |place: usize| likeness[..place].iter().position(|other| other.is_some() && *other == likeness[place]);
    let firsts: Vec<_> = (0..profiles.len()).map(first_like).collect();
    let leaders = (0..profiles.len()).filter(|place| firsts[*place].is_none());
    let mut planned: Vec<_> = leaders.map(|place| (place, plan(app, args, manager, &profiles[place]))).collect();
    // A service is started as soon as its own profile has switched, so that profile goes last.
    planned.sort_by_cached_key(|(place, _)| !manager.serving(&profiles[*place]).is_empty());
    let mut results = BTreeMap::new();
    let update = |place: usize, planned: Result<Planned>, is_last: bool| {
        app.ui.working(&format!("updating the profile {}", profiles[place].profile()));
        manager.has_more_to_do.set(!is_last);
        let own = planned.and_then(|planned| one(app, args, manager, planned));
        own.unwrap_or_else(|error| Updated { error: Some(error), ..Updated::default() })
    };
    let groups = planned.len();
    for (done, (first, planned)) in (1..).zip(planned) {
        let own = update(first, planned, done == groups);
        let rest: Vec<_> = (0..profiles.len()).filter(|place| firsts[*place] == Some(first)).collect();
        let is_shared = own.error.is_none()
            && !own.document.run.changed
            && Likeness::of(&profiles[first], manager) == likeness[first];
        if is_shared && !args.check && !rest.is_empty() {
            let _ = alike::share_run(&profiles[first], &Vec::from_iter(rest.iter().map(|place| &profiles[*place])));
        }
        for place in rest {
            let apart = || update(place, plan(app, args, manager, &profiles[place]), done == groups);
            results.insert(place, if is_shared { own.clone() } else { apart() });
        }
        results.insert(first, own);
    }
    results.into_values().collect()
}

/// It downloads at once if a service runs, so that the service is never down for that.
fn plan(app: &App, args: &Update, manager: &ServiceManager, store: &Store) -> Result<Planned> {
    let planned = read_plan(app, args, store)?;
    if !args.check && rest(args, store).is_none() && manager.is_running() {
        let _ = ops::prefetch(&context(app, args, manager, store, &planned.catalog), &planned.host, &planned.choices);
    }
    Ok(planned)
}

fn read_plan(app: &App, args: &Update, store: &Store) -> Result<Planned> {
    let host = store.host()?;
    let choices = store.choices()?.unwrap_or_default().on(&host);
    let catalog = app.catalog(args.source.location(choices.mirror.as_deref())?)?;
    Ok(Planned { store: store.clone(), host, choices, catalog })
}

/// Until when the timer looks for nothing newer.
fn rest(args: &Update, store: &Store) -> Option<u64> {
    Some(store.services().ok()?.rest_until).filter(|until| args.nightly && clock::seconds_now() < *until)
}

fn context<'a>(
    app: &'a App,
    args: &Update,
    manager: &'a ServiceManager,
    store: &'a Store,
    catalog: &'a Catalog,
) -> Context<'a> {
    Context {
        rehash: if args.verify { Rehash::Always } else { Rehash::IfItFails },
        accepted: args.accept.causes.clone(),
        proofs: args.all.then_some(&app.proofs),
        downloads: if args.all { Downloads::Kept } else { Downloads::Cleared },
        ..install::context(app, store, catalog, manager, if args.retry_rejected { Retry::Always } else { Retry::Never })
    }
}

/// The choices with what the lock file pins now, if that is something else.
fn moved_lock(app: &App, choices: &Choices) -> Option<Choices> {
    let unread = |error: &Error| app.ui.warn(&format!("the lock file is not followed: {error}"));
    let pinned = super::settings::lock_file(choices.lock_file.as_ref()?).inspect_err(unread).ok()?;
    let hashes = |assets: &[Asset]| assets.iter().map(|asset| asset.sha256).collect::<Vec<_>>();
    (hashes(&pinned.assets) != hashes(choices.locked.as_ref()?)).then(|| Choices {
        locked: Some(pinned.assets),
        locked_wheels: pinned.wheels,
        ..choices.clone()
    })
}

fn run(app: &App, args: &Update, context: &Context, host: &Host, choices: &Choices) -> RunReport {
    let store = context.store;
    let resting = rest(args, context.store).map(|until| Event::Resting { until });
    resting.iter().for_each(|event| app.ui.tell(event));
    let moved = moved_lock(app, choices).map(|moved| ops::install(context, host.clone(), moved, Best::ByLadder));
    let mut report = match moved {
        Some(followed) if followed.error.is_none() => followed,
        // The build that stays must still work.
        Some(failed) => {
            let repair = ops::update(context, host.clone(), Reach::Working);
            RunReport {
                events: [failed.events, repair.events].concat(),
                error: repair.error.or(failed.error),
                hints: failed.hints,
                ..repair
            }
        }
        None => ops::update(context, host.clone(), if resting.is_some() { Reach::Working } else { Reach::Newest }),
    };
    report.events.extend(resting);
    let until = service::rest_until(clock::seconds_now(), report.downtime.as_secs_f64());
    if until > 0 {
        let _ = store.lock(&app.ui).and_then(|_lock| store.change_services(|services| services.rest_until = until));
    }
    super::status::tell(app, store, context.manager, Command::Update, &report);
    report
}

fn one(
    app: &App,
    args: &Update,
    manager: &ServiceManager,
    Planned { store, host, choices, catalog }: Planned,
) -> Result<Updated> {
    let store = &store;
    if let Some(pin) = pin(store, &choices)? {
        app.ui.note(&pin);
    }
    if let Some(mirror) = catalog.mirror() {
        app.ui.step(&format!("using the mirror `{mirror}`"));
    }
    let context = context(app, args, manager, store, &catalog);
    let mut answer = if args.check {
        check(app, &context, &host, &choices)?
    } else {
        let earlier = store.active().ok();
        let report = run(app, args, &context, &host, &choices);
        let moved = earlier.as_ref().zip(report.active.as_ref()).filter(|(old, new)| old.build.id != new.build.id);
        let before = moved.map(|(old, new)| {
            let ends = [old, new].map(|record| (record.build.tag.clone(), record.build.commit.clone()));
            let is_comparable = old.build.publisher == new.build.publisher && ends[0] != ends[1];
            let changes =
                if is_comparable { catalog.compare_url(&new.build.publisher, [&ends[0], &ends[1]]) } else { None };
            crate::ui::outcome::Before { build: old, changes }
        });
        let document = runs::Update { run: Run::of(store, &report), ..runs::Update::default() };
        let text = install::text(app, store, &host, &report, before);
        Updated { text, document, error: report.error, hints: report.hints, wanted_downloads: report.wanted_downloads }
    };
    app.note_unknown_publishers(&catalog, &choices);
    if answer.error.is_none() && answer.document.available.is_none() {
        tell_withheld(&mut answer, args, &context, &host, &choices);
    }
    warn_of_old_servers(app, store, &mut answer);
    Ok(answer)
}

/// What keeps `update` from the newest release.
fn pin(store: &Store, choices: &Choices) -> Result<Option<String>> {
    Ok(match (&choices.tag, choices.own_files(), store.state()?.stepped_back) {
        _ if choices.locked.is_some() => Some("a lock file pins this build; `gfxup pin --off` lifts that".into()),
        (Some(tag), ..) => Some(format!("this build is pinned to {tag}; `gfxup pin --off` lifts that")),
        _ if choices.image().is_some_and(|image| image.is_pinned()) => Some(
            "this image is named by its digest, so it is only repaired; `gfxup install --image` names another".into(),
        ),
        (_, Some(place), _) => {
            Some(format!("this build came from `{place}`, so no publisher is asked; `gfxup install` moves to releases"))
        }
        (.., left) => left.map(|left| crate::ui::choices::rolled_back(&left.tag)),
    })
}

fn tell_withheld(answer: &mut Updated, args: &Update, context: &Context, host: &Host, choices: &Choices) {
    let newer = preview::withheld(context, host, choices);
    if let Some(newer) = &newer {
        let named = choices.publisher().filter(|named| *named != newer.publisher);
        let why = named.map_or(format!("you have pinned {}", choices.pin().unwrap_or_default()), |named| {
            format!("`--from {named}` keeps it to that publisher")
        });
        let line = Page::new().line(format!("{} {} is newer, but {why}", newer.publisher, newer.tag)).finish();
        answer.text = if args.check { line } else { answer.text.clone() + &line };
    }
    answer.document.withheld = newer.as_ref().map(Into::into);
}

fn warn_of_old_servers(app: &App, store: &Store, answer: &mut Updated) {
    let inactive = store.ids().into_iter().filter(|id| !store.is_active(id));
    let old: Vec<_> = inactive.filter(|id| store.is_running(id) && !store.is_active_anywhere(id)).collect();
    for id in &old {
        let who = store.processes(id).first().map_or("a program".into(), ToString::to_string);
        app.ui.warn(&format!("{who} is still running the old build {id}; restart it to use the active one"));
    }
    answer.document.still_running = old;
}

fn check(app: &App, context: &Context, host: &Host, choices: &Choices) -> Result<Updated> {
    let active = context.store.active()?;
    let available = preview::check(context, host, choices)?;
    if !freshness::is_current(&active, &host.topology, &host.root) {
        app.ui.note("the host has changed since the active build was proven, so `gfxup update` proves it again");
    }
    let last = context.store.history().find(|run| run.profile == context.store.label());
    let held = last.map(|run| run.held).unwrap_or_default();
    let text = match &available {
        Some(next) => format!(
            "{} {} ({}) is available; `gfxup update` proves it and switches",
            next.publisher, next.tag, next.backend
        ),
        None if matches!(choices.source, SourceChoice::Git { .. }) => {
            "this build follows a git ref, which only `gfxup update` fetches".into()
        }
        None if choices.image().is_some() && !choices.is_fixed() => {
            "this build follows the tag of an image, which only `gfxup update` pulls".into()
        }
        None if moved_lock(app, choices).is_some() => {
            "the lock file pins something else now; `gfxup update` follows it".into()
        }
        None if held.is_empty() => format!("there is nothing newer to try than {}", builds::title(&active)),
        None => format!("{} stays, as all that is newer is held back or rejected", builds::title(&active)),
    };
    let mut page = Page::new();
    crate::ui::status::holds(page.line(text), &held, app.ui.wording());
    let degraded = select::is_degraded(host, choices, &active);
    let run = Run { build: Some(Build::kept(context.store, &active)), degraded, ..Run::default() };
    let document = runs::Update {
        run,
        available: available.as_ref().map(Into::into),
        held: held.iter().map(Into::into).collect(),
        ..runs::Update::default()
    };
    Ok(Updated { text: page.finish(), document, ..Updated::default() })
}
