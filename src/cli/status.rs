//! `status` and `history`, and telling the owner of a run.

use std::process::Command as Program;
use std::time::Duration;

use super::args::Serving;
use super::{Answer, App};
use crate::clock;
use crate::diagnose::doctor::{Finding, Severity};
use crate::domain::concern::{Concern, Status};
use crate::domain::event::Event;
use crate::domain::run::Command;
use crate::engine::report::RunReport;
use crate::engine::service::{Patience, ServiceManager};
use crate::error::{Cause, Error, Hint, Result};
use crate::process::{Deadline, Supervised};
use crate::progress::Progress;
use crate::store::Store;
use crate::store::config::Config;
use crate::ui::json::Outcome;
use crate::ui::json::status::{self as json, History, Notice};
use crate::ui::{Page, Wording, events, status as words};
use crate::{ops, text};

const LONGEST_NOTICE: Duration = Duration::from_secs(20);

pub fn status(app: &App) -> Result<Answer> {
    let store = app.store()?;
    // A store of a later release is not this one's to judge.
    store.state()?;
    let status = read(app, &store);
    for service in &status.services {
        if let Some(address) = service.server.as_ref().and_then(|server| server.open_address) {
            app.ui.warn_with(&words::open_to_network(&service.service.unit, address), Hint::AddKey);
        }
    }
    let concerns = status.concerns(clock::seconds_now());
    let mut page = Page::new();
    words::status(&mut page, &status, &concerns, app.ui.wording());
    let error = concerns.first().map(|first| Error::failed(first.cause(), words::concern(first).0));
    let mut hints: Vec<_> = concerns.iter().map(|concern| words::concern(concern).1).collect();
    hints.dedup();
    Ok(Answer { error, hints, ..Answer::new(page.finish(), json::Status::new(&store, &status, &concerns)) })
}

/// If the services cannot be read, the status says so.
pub fn read(app: &App, store: &Store) -> Status {
    ops::status::read(store, &keeper_if_any(app, store))
}

fn keeper_if_any(app: &App, store: &Store) -> ServiceManager {
    let remembered = app.manager(&Serving::default()).or_else(|_| ServiceManager::new(store, None, Patience::NONE));
    remembered.unwrap_or_else(|_| ServiceManager::without_services(store, Patience::NONE))
}

/// Tells the owner of an update that could not begin, if a file of the store is the reason.
pub fn tell_of_obstacle(app: &App, store: &Store, error: &Error) {
    if store.services().is_err() || app.config().is_err() {
        tell(app, store, &keeper_if_any(app, store), Command::Update, &RunReport::of_error(error.clone(), store));
    }
}

pub fn history(app: &App, limit: usize) -> Result<Answer> {
    let store = app.store()?;
    let mut page = Page::new();
    let runs: Vec<_> =
        store.history().filter(|run| store.is_default() || run.profile == store.label()).take(limit).collect();
    words::history(&mut page, &runs, app.ui.wording());
    Ok(Answer::new(page.finish(), History { runs: runs.iter().map(Into::into).collect() }))
}

/// What `status` finds, for `doctor`, which looks at the build, the disk and `config.toml` by itself.
pub fn findings(app: &App, store: &Store) -> Vec<Finding> {
    let status = store.active().is_ok().then(|| read(app, store));
    let finding = |concern: Concern| {
        let severity = match concern {
            Concern::BuildFails(..) => return None,
            Concern::Unknown(ref error) if [Cause::DISK_FULL, Cause::BAD_INPUT].contains(&error.cause) => return None,
            Concern::ServiceDown(..) | Concern::ServerUnwell(..) => Severity::Fault,
            _ => Severity::Warning,
        };
        let (detail, fix) = words::concern(&concern);
        Some(Finding::new(severity, concern.cause(), detail, fix))
    };
    status.iter().flat_map(|status| status.concerns(clock::seconds_now())).filter_map(finding).collect()
}

/// Says which services are updated with no trial of what they serve.
pub fn warn_of_unguarded(app: &App, store: &Store) {
    let manager = app.manager(&Serving::default()).ok().filter(|manager| !manager.services.is_empty());
    let status = manager.map(|manager| ops::status::read(store, &manager));
    let concerns = status.iter().flat_map(|status| status.concerns(clock::seconds_now()));
    for concern in concerns.filter(|concern| matches!(concern, Concern::Unguarded(_) | Concern::RunsOtherProgram(..))) {
        let (warning, hint) = words::concern(&concern);
        app.ui.warn_with(&warning, hint);
    }
}

/// Adds a run to the history and calls the notifier. Neither changes how the run ended.
pub fn tell(app: &App, store: &Store, manager: &ServiceManager, command: Command, report: &RunReport) {
    if !store.exists() || !store.has_profile() {
        return;
    }
    if report.has_changed() {
        warn_of_unguarded(app, store);
    }
    let recorded = ops::status::record(store, manager, command, report);
    let unrecorded = |error: &Error| app.ui.detail(&format!("this run is not in the history: {error}"));
    let turned_bad = recorded.inspect_err(unrecorded).ok().flatten();
    // A mistake elsewhere in the file is one of the things to tell.
    let read_alone = || Config::setting(store.home(), "notify").ok().flatten().unwrap_or_default();
    let notifier = app.config().map_or_else(|_| read_alone(), |config| config.notify);
    for notice in notices(store, report, turned_bad).iter().filter(|_| !notifier.is_empty()) {
        if let Err(why) = notify(&notifier, &Outcome::new(notice, None, &[]).render()) {
            // A whole command in one string may hold a key, so only its first word is quoted.
            let program = notifier[0].split_whitespace().next().unwrap_or_default();
            app.ui.warn(&format!("the notifier `{}` {why}", text::excerpt(program)));
        }
    }
}

fn notices(store: &Store, report: &RunReport, turned_bad: Option<Status>) -> Vec<Notice> {
    let notice =
        |event, message| Notice { event, message, profile: store.label(), from: None, to: None, concerns: Vec::new() };
    let of_event = |event: &Event| {
        let (name, from, to) = match event {
            Event::Switched { from, to } if from.as_ref() != Some(to) => ("switched", from.clone(), to),
            Event::SwitchUndone { from, to, .. } => ("switch-undone", Some(from.clone()), to),
            _ => return None,
        };
        Some(Notice { from, to: Some(to.clone()), ..notice(name, events::line(event, Wording::Plain)) })
    };
    let of_status = turned_bad.map(|status| status.concerns(clock::seconds_now())).map(|concerns| {
        let message = text::join(concerns.iter().map(|concern| words::concern(concern).0), "; ");
        Notice { concerns: concerns.iter().map(Into::into).collect(), ..notice("needs-owner", message) }
    });
    report.lasting_events().filter_map(of_event).chain(of_status).collect()
}

/// The document passes through no file, as it may be about a full disk.
fn notify(program: &[String], document: &str) -> Result<(), String> {
    let run = || {
        let mut command = Program::new("/bin/sh");
        command
            .args(["-c", r#"printf %s "$NOTICE" | { unset NOTICE; exec "$@"; }"#, "sh"])
            .args(program)
            .env("NOTICE", document);
        std::io::Result::Ok(Supervised::spawn_tree(&mut command)?.wait(Deadline::total(LONGEST_NOTICE)).ending)
    };
    match run() {
        Ok(ending) if ending.is_success() => Ok(()),
        Ok(ending) => Err(ending.to_string()),
        Err(error) => Err(format!("could not be started: {error}")),
    }
}
