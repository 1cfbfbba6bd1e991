//! `service add` and `service set`.

use std::path::Path;

use super::draft::Draft;
use super::{document, known};
use crate::cli::args::{Guarding, ServiceAdd, ServiceSet, Serving, Source};
use crate::cli::{Answer, App, install, line, settings, status};
use crate::container::{Compose, Engine};
use crate::domain::run::Command;
use crate::domain::service::Service;
use crate::engine::report::RunReport;
use crate::engine::service::{ServiceManager, variables};
use crate::engine::situation::Retry;
use crate::engine::{Context, Reach, Rehash};
use crate::error::{Error, Hint, Result};
use crate::ops;
use crate::ops::service::Timer;
use crate::process::Account;
use crate::progress::Progress;
use crate::publisher::Catalog;
use crate::store::Store;
use crate::systemd::{self, Unit};
use crate::ui::{self, Page};

pub fn add(app: &App, args: &ServiceAdd) -> Result<Answer> {
    let store = app.store()?;
    let timer = Timer {
        is_wanted: !args.no_timer,
        at: args.at.as_deref(),
        flags: Vec::from_iter(app.global.offline.then_some("--offline")),
        variables: variables::for_updates(&store),
    };
    let mut answer = if let Some(file) = &args.compose {
        adopt(app, &store, compose_service(&store, file, &args.unit)?, &args.guarding, args.change.now, Some(&timer))?
    } else if args.change.arguments.is_empty() {
        let known = store.services()?.service(&args.unit).cloned();
        let service = known.unwrap_or_else(|| Service::named(args.unit.clone()));
        adopt(app, &store, service, &args.guarding, args.change.now, Some(&timer))?
    } else {
        let typed = line::read(&args.change.arguments)?;
        let store = typed.store(store)?;
        let draft = Draft::new(&store, &args.unit, typed, args.user.as_deref(), &args.guarding)?;
        let has_one_model = draft.workload().line.settings().names_model();
        let mut answer = write(app, &store, draft, args.change.now, Some(&timer))?;
        answer.asides.extend(has_one_model.then(|| Hint::Tune(args.unit.short_name().into())));
        answer
    };
    if answer.error.is_none() && (args.compose.is_none() || !args.no_timer) {
        answer.hints.extend(lingering(app));
    }
    Ok(answer)
}

pub fn set(app: &App, args: &ServiceSet) -> Result<Answer> {
    let named = app.store()?;
    let service = known(&named, Some(args.unit.clone()))?;
    // A service that gfxup wrote moves to the profile that `--profile` names.
    let moves = !named.is_default() && service.own_workload.is_some();
    let store = match &service.profile {
        Some(profile) if !moves => named.with_profile(profile),
        _ => named.clone(),
    };
    if args.change.arguments.is_empty() && args.guarding.is_empty() && !moves {
        let example = format!("gfxup service set {} -- -c 16384", args.unit.short_name());
        return Err(
            Error::usage("nothing to change was given").hint(format!("give the flags after `--`, as in `{example}`"))
        );
    }
    if service.own_workload.is_some() {
        let draft = Draft::changed(&store, &args.unit, &line::words(&args.change.arguments)?, &args.guarding)?;
        write(app, &store, draft, args.change.now, None)
    } else if args.change.arguments.is_empty() {
        adopt(app, &store, service, &args.guarding, args.change.now, None)
    } else if service.compose.is_some() {
        Err(Error::usage(format!("gfxup edits no compose file, and so does not change the line of {}", service.unit))
            .hint("change the file and run `compose up -d`; gfxup learns the new line by itself"))
    } else {
        let edit = format!("systemctl {} edit --full {}", systemd::scope(), args.unit);
        Err(Error::usage(format!("gfxup did not write {}, and so does not change its line", args.unit))
            .hint(format!("change it with `{edit}` and restart it; gfxup learns the new line by itself")))
    }
}

/// `service set` for `tune`, which has waited for an idle server already.
pub fn change_line(app: &App, store: &Store, unit: &Unit, words: &[String]) -> Result<Answer> {
    write(app, store, Draft::changed(store, unit, words, &Guarding::default())?, true, None)
}

/// Tries a line and serves it. `timer` is `None` to leave the nightly update as it is, and a stopped service stopped.
fn write(app: &App, store: &Store, mut draft: Draft, now: bool, timer: Option<&Timer>) -> Result<Answer> {
    let manager = app.manager(&Serving { service: None, now })?;
    let line = draft.workload().line;
    ops::service::look_ahead(store, &manager, &draft.unit, &draft.workload())?;
    ops::service::download(store, &draft.unit, &mut draft.command, &line, app.network(), &app.ui)?;
    let new = draft.finish(store, timer.is_some());
    let before = store.active()?;
    // What the service's earlier line held against a release says nothing of the new line.
    let report =
        with_context(app, store, &manager, Retry::Always, |context| ops::service::create(context, &new, timer))?;
    let mut page = Page::new();
    if let Some(active) = report.active.as_ref().filter(|active| active.build.id != before.build.id) {
        status::tell(app, store, &manager, Command::Update, &report);
        page.line(format!("{}, which the line needs", ui::outcome::updated(&before, active)));
    }
    conclude(app, store, &manager, &new.unit, report, page)
}

fn adopt(
    app: &App,
    store: &Store,
    service: Service,
    guarding: &Guarding,
    now: bool,
    timer: Option<&Timer>,
) -> Result<Answer> {
    let unit = &service.unit.clone();
    let mut manager = app.manager(&Serving { service: Some(unit.clone()), now })?;
    manager.services.retain(|known| known.unit != *unit);
    manager.services.push(Service { key_file: guarding.key_file(service.key_file.clone())?, ..service });
    let store = ops::service::adopt(store, &manager, unit, timer, &app.ui)?;
    ops::service::change_workloads(&store, unit, |workload| guarding.apply(workload), &app.ui)?;
    let take_baselines = |context: &Context| Ok(ops::update(context, store.host()?, Reach::Working));
    let report = with_context(app, &store, &manager, Retry::Never, take_baselines)?;
    conclude(app, &store, &manager, unit, report, Page::new())
}

/// Finds a running service of a compose project. It goes by its own name, unless another project's has that.
fn compose_service(store: &Store, file: &Path, name: &Unit) -> Result<Service> {
    let engine = Engine::choose(store.engine().as_ref())?;
    let compose = Compose::find(&engine.client, &settings::existing(file, "the compose file")?, name.short_name())?;
    let remembered = store.services()?.remembered;
    let is_same = |own: &Compose| own.project == compose.project && own.service == compose.service;
    if let Some(known) = remembered.iter().find(|known| known.compose.as_ref().is_some_and(is_same)) {
        return Ok(Service { compose: Some(compose), ..known.clone() });
    }
    let is_taken = remembered.iter().any(|known| known.unit.short_name() == compose.service);
    let name = if is_taken { format!("{}-{}", compose.project, compose.service) } else { compose.service.clone() };
    let unit = format!("{name}{}", systemd::COMPOSE).parse().map_err(Error::usage)?;
    Ok(Service { compose: Some(compose), ..Service::named(unit) })
}

/// The publishers, or the mirror that the profile remembers.
pub fn catalog(app: &App, store: &Store) -> Result<Catalog> {
    app.catalog(Source::default().location(store.choices()?.and_then(|choices| choices.mirror).as_deref())?)
}

pub fn with_context<T>(
    app: &App,
    store: &Store,
    manager: &ServiceManager,
    retry: Retry,
    work: impl FnOnce(&Context) -> Result<T>,
) -> Result<T> {
    let catalog = catalog(app, store)?;
    work(&Context { rehash: Rehash::IfItFails, ..install::context(app, store, &catalog, manager, retry) })
}

fn conclude(
    app: &App,
    store: &Store,
    manager: &ServiceManager,
    unit: &Unit,
    report: RunReport,
    mut page: Page,
) -> Result<Answer> {
    let changed = report.error.is_none() && store.services()?.service(unit).is_some();
    let document = document(store, manager, unit, changed)?;
    if report.error.is_none() {
        status::warn_of_unguarded(app, store);
        let status = status::read(app, store);
        if let Some(service) = status.services.iter().find(|service| service.service.unit == *unit) {
            if let Some(address) = service.server.as_ref().and_then(|server| server.open_address) {
                app.ui.warn_with(&ui::status::open_to_network(unit, address), Hint::AddKey);
            }
            ui::service::added(&mut page, service, &status, &store.choices()?.unwrap_or_default());
        }
    }
    Ok(Answer { error: report.error, ..Answer::new(page.finish(), document) })
}

/// The step that is left to the owner, if their units would stop when they log out.
fn lingering(app: &App) -> Option<Hint> {
    let offer = || {
        app.global.yes
            || app.ui.confirm("Without lingering, the server and its updates stop when you log out.\nTurn it on?")
                == Some(true)
    };
    if systemd::is_lingering() || (offer() && systemd::enable_lingering()) {
        return None;
    }
    app.ui.warn("without lingering, the server and its updates run only while you are logged in");
    Some(Hint::EnableLingering(Account::own().name()))
}
