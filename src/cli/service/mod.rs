//! `service`, but for `add` and `set`.

mod add;
mod draft;

use std::os::unix::process::CommandExt;

pub use add::{catalog, change_line, with_context};

use super::args::{Service, Serving};
use super::{Answer, App, status};
use crate::domain::run::Command;
use crate::engine::service::{Patience, ServiceManager};
use crate::error::{Cause, Error, Hint, Result};
use crate::store::Store;
use crate::systemd::{self, Unit};
use crate::ui::Page;
use crate::ui::json::Nothing;
use crate::ui::json::status::{ChangedService, Log};
use crate::{ops, process, text};

pub fn service(app: &App, command: Service) -> Result<Answer> {
    match command {
        Service::Add(args) => add::add(app, &args),
        Service::Set(args) => add::set(app, &args),
        Service::Stop { name } => stop(app, name),
        Service::Start { name } => start(app, name),
        Service::Logs { name, follow, lines } => logs(app, name, follow, lines),
        Service::Remove { name } => remove(app, name),
        Service::Watch => watch(app),
        Service::Settle => settle(app),
    }
}

/// The service that is named, or the only one that there is.
fn known(store: &Store, name: Option<Unit>) -> Result<crate::domain::service::Service> {
    let services = store.services()?;
    let names = || text::list(services.remembered.iter().map(|service| service.unit.short_name()));
    match (name, &services.remembered[..]) {
        (None, [only]) => Ok(only.clone()),
        (None, []) => Err(Error::usage("there is no service").hint(Hint::Serve(None))),
        (None, _) => Err(Error::usage("there are several services").hint(format!("name one of {}", names()))),
        (Some(unit), all) => services
            .service(&unit)
            .or(all.iter().find(|known| known.compose.is_some() && known.unit.short_name() == unit.short_name()))
            .cloned()
            .ok_or_else(|| {
                let hint = if all.is_empty() { Hint::Serve(None) } else { format!("name one of {}", names()).into() };
                Error::usage(format!("gfxup does not look after {unit}")).hint(hint)
            }),
    }
}

/// The document of a command that has changed a service, or has found it as it should be.
fn document(store: &Store, manager: &ServiceManager, unit: &Unit, changed: bool) -> Result<ChangedService> {
    let fronts = manager.state_if_any(unit)?.map(|state| manager.servers(unit, &state).fronts).unwrap_or_default();
    let front = fronts.iter().find(|front| front.is_healthy());
    Ok(ChangedService {
        changed,
        unit: unit.clone(),
        url: front.map(|front| front.url()),
        network_url: front.filter(|front| front.network_address().is_some()).map(|front| front.url_for_others()),
        timer: store.services()?.timer_since.is_some(),
    })
}

fn stop(app: &App, name: Option<Unit>) -> Result<Answer> {
    let store = app.store()?;
    let unit = known(&store, name)?.unit;
    let manager = app.manager(&Serving::default())?;
    let changed = ops::service::stop(&store, &manager, &unit, &app.ui)?;
    let state = if changed { "is stopped" } else { "was not running" };
    let text =
        format!("{unit} {state}; `gfxup service start {}` or a reboot starts it", text::shell_word(unit.short_name()));
    Ok(Answer::new(Page::new().line(text).finish(), document(&store, &manager, &unit, changed)?))
}

fn start(app: &App, name: Option<Unit>) -> Result<Answer> {
    let store = app.store()?;
    let unit = known(&store, name)?.unit;
    let manager = app.manager(&Serving::default())?;
    let changed = ops::service::start(&store, &manager, &unit, &app.ui)?;
    let document = document(&store, &manager, &unit, changed)?;
    let text = document.address().map_or(format!("{unit} is running"), |url| format!("{unit} serves at {url}"));
    Ok(Answer::new(Page::new().line(text).finish(), document))
}

fn logs(app: &App, name: Option<Unit>, follow: bool, lines: usize) -> Result<Answer> {
    let service = known(&app.store()?, name)?;
    let mut journal = systemd::journal(&service.unit);
    journal.args(["--no-pager", "--lines", &lines.to_string()]);
    let mut unreadable =
        Error::needs_user(Cause::SERVICE, "`journalctl` cannot read the service's log").hint(Hint::ReadJournal);
    if let Some(compose) = &service.compose {
        journal = compose.log_command(lines);
        unreadable =
            Error::needs_user(Cause::SERVICE, "`compose` cannot read the service's log").hint(Hint::MendCompose);
    }
    if follow && !app.global.json {
        let _ = journal.arg("--follow").exec();
        return Err(unreadable);
    }
    let printed = process::output_of(&mut journal).ok_or(unreadable)?;
    let lines = printed.lines().map(String::from).collect();
    Ok(Answer::new(Page::new().literal(printed.trim_end()).finish(), Log { lines }))
}

fn remove(app: &App, unit: Unit) -> Result<Answer> {
    let store = app.store()?;
    let service = known(&store, Some(unit))?;
    let unit = service.unit;
    ops::service::remove(&store, &store.lock(&app.ui)?, |known| known.unit == unit)?;
    let text = if service.own_workload.is_some() {
        format!("stopped and removed {unit}")
    } else {
        format!("gfxup no longer looks after {unit}, which stays as it is")
    };
    let timer = store.services()?.timer_since.is_some();
    Ok(Answer::new(
        Page::new().line(text).finish(),
        ChangedService { changed: true, unit, url: None, network_url: None, timer },
    ))
}

fn watch(app: &App) -> Result<Answer> {
    let store = app.store()?;
    while let Some((profile, report)) = ops::service::watch(&store, &app.ui)? {
        status::tell(app, &profile, &ServiceManager::new(&store, None, Patience::NONE)?, Command::Settle, &report);
    }
    Ok(Answer::new(String::new(), Nothing {}))
}

fn settle(app: &App) -> Result<Answer> {
    let store = app.store()?;
    let manager = ServiceManager::new(&store, None, Patience::NONE)?;
    let open = store.services()?.switches;
    let Some(mut report) = ops::service::settle(&store, &manager, &app.ui)? else {
        return Ok(Answer::new(String::new(), Nothing {}));
    };
    let undone = open
        .iter()
        .map(|switch| (store.with_profile(&switch.profile), switch))
        .find(|(profile, switch)| !profile.is_active(&switch.to));
    let profile = undone.map_or(store, |(profile, _)| profile);
    report.active = profile.active().ok();
    status::tell(app, &profile, &manager, Command::Settle, &report);
    Ok(Answer { error: report.error, ..Answer::new(String::new(), Nothing {}) })
}
