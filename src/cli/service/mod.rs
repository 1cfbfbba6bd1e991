//! `service`.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use super::args::{Guarding, Service, ServiceAdd, Serving};
use super::line::{self, Typed};
use super::{Answer, App, install, status};
use crate::domain::event::Event;
use crate::domain::run::Command;
use crate::domain::workload::{USUAL_MAX_SLOWDOWN, Workload};
use crate::engine::report::RunReport;
use crate::engine::service::files::{Files, Server};
use crate::engine::service::{Keeper, Patience, Servers, variables};
use crate::engine::situation::Retry;
use crate::engine::{Context, Reach, Rehash};
use crate::error::{Cause, Error, Hint, Result};
use crate::label::Label;
use crate::llama::{self, Line};
use crate::ops::service::{NewService, Timer};
use crate::process::{self, Account, account};
use crate::progress::Progress;
use crate::store::Store;
use crate::systemd::{self, Unit};
use crate::ui::json::Nothing;
use crate::ui::json::status::ChangedService;
use crate::ui::{Page, status as words};
use crate::{ops, text};

/// The first of these that is free is stated for a line that names no port.
const PORTS: std::ops::Range<u16> = 8080..8180;

pub fn service(app: &App, command: Service) -> Result<Answer> {
    match command {
        Service::Add(args) => add(app, &args),
        Service::Remove { name } => remove(app, name),
        Service::Watch => watch(app),
        Service::Settle => settle(app),
    }
}

fn add(app: &App, args: &ServiceAdd) -> Result<Answer> {
    let (mut store, unit) = (app.store()?, &args.unit);
    let timer = Timer {
        is_wanted: !args.no_timer,
        at: args.at.as_deref(),
        flags: Vec::from_iter(app.global.offline.then_some("--offline")),
        variables: variables::for_updates(&store),
    };
    let report = if args.arguments.is_empty() {
        let mut keeper = app.keeper(&Serving { service: Some(unit.clone()), now: args.now })?;
        let key_file =
            args.guarding.key_file(store.services()?.service(unit).and_then(|known| known.key_file.clone()))?;
        for service in keeper.services.iter_mut().filter(|service| service.unit == *unit) {
            service.key_file.clone_from(&key_file);
        }
        store = ops::service::adopt(&store, &keeper, unit, key_file, Some(&timer), &app.ui)?;
        take_baselines(app, &store, &keeper)?
    } else {
        let (typed, keeper) = (line::read(&args.arguments)?, app.keeper(&Serving { service: None, now: args.now })?);
        store = typed.store(store)?;
        let (server, workload) = server(&store, args, typed)?;
        ops::service::create(
            &store,
            &keeper,
            &NewService { unit: unit.clone(), server, workload },
            Some(&timer),
            &app.ui,
        )?
    };
    let url = report.events.iter().rev().find_map(|event| match event {
        Event::Confirmed { unit: own, url } if own == unit => Some(url.clone()),
        _ => None,
    });
    let services = store.services()?;
    let (changed, timer) =
        (services.remembered.iter().any(|known| known.unit == *unit), services.timer_since.is_some());
    let mut page = Page::new();
    if report.error.is_none() {
        status::warn_of_unguarded(app, &store);
        if let Some(address) = unit
            .state()
            .ok()
            .zip(services.service(unit))
            .and_then(|(state, service)| Servers::of(service, &state).open_address())
        {
            app.ui.warn_with(&words::open_to_network(unit, address), Hint::AddKey);
        }
        page.line(url.as_ref().map_or(format!("gfxup looks after {unit}"), |url| format!("{unit} serves at {url}")));
        page.line(if timer {
            "it is updated each night, and `gfxup status` says how that goes"
        } else {
            "`gfxup update` updates it"
        });
    }
    let hints = Vec::from_iter(report.error.is_none().then(|| lingering(app)).flatten());
    Ok(Answer {
        error: report.error,
        hints,
        ..Answer::new(page.finish(), ChangedService { changed, unit: unit.clone(), url, timer })
    })
}

fn take_baselines(app: &App, store: &Store, keeper: &Keeper) -> Result<RunReport> {
    let mirror =
        super::args::Source::default().location(store.choices()?.and_then(|choices| choices.mirror).as_deref())?;
    let catalog = app.catalog(mirror)?;
    let context = Context { rehash: Rehash::IfItFails, ..install::context(app, store, &catalog, keeper, Retry::Never) };
    Ok(ops::update(&context, store.host()?, Reach::Working))
}

/// The unit's line, with a port stated and its secrets moved into variables, and the workload that stands for it.
fn server(store: &Store, args: &ServiceAdd, typed: Typed) -> Result<(Server, Workload)> {
    let account = account(args.user.as_deref())?;
    let name: Label = args.unit.as_str().strip_suffix(".service").unwrap_or_default().parse().map_err(Error::usage)?;
    let folder = match &account {
        Some(other) => folder_for(other, store, &typed.line)?,
        None => typed.line.folder.clone(),
    };
    let mut command = typed.command;
    // Root's own folders are no use to another user.
    let is_roots = |name: &str| account.is_some() && name.starts_with("XDG_");
    command.variables.retain(|name, _| llama::is_stored_variable(name) && !is_roots(name));

    if let Some(file) = args.guarding.key_file(None)? {
        command.arguments.extend(["--api-key-file".into(), file.to_string_lossy().into()]);
    }

    // The service may be moving here from another profile.
    let is_own = |workload: &Workload| workload.name == name && workload.unit.as_deref() == Some(args.unit.as_str());
    let earlier = store.profiles().flat_map(|profile| profile.workloads().unwrap_or_default()).find(is_own);
    if let Some(earlier_command) = Files::new(store)?.read_server(&args.unit)? {
        command.keep_key_of(&earlier_command, earlier.as_ref().map_or(&folder, |earlier| &earlier.line.folder));
    }
    for flag in &args.guarding.unset {
        command.unset(flag);
    }
    let has_secret = command.hide_secrets(&folder);
    if typed.line.settings().last("--port").is_none() {
        command.arguments.extend(["--port".into(), port(earlier.as_ref())]);
    }

    let home = account.as_ref().map_or(typed.line.home, Account::home);
    let line = Line { home, account: account.clone(), ..Line::new(&command.arguments, &command.variables, &folder) };
    let mut workload = Workload { unit: Some(args.unit.to_string()), ..Workload::new(name, line) };
    if let Some(earlier) = earlier {
        workload.max_slowdown = earlier.max_slowdown;
        workload.check = earlier.check;
    }
    args.guarding.apply(&mut workload)?;

    command.variables.extend(variables::for_server(store));
    command.variables.insert("GFXUP_STRICT".into(), "1".into());
    let user = process::is_root().then(|| (account.map_or("root".into(), |account| account.name()), gpu_groups()));
    Ok((Server { command, folder, user, has_secret }, workload))
}

impl Guarding {
    /// The key file that is given now, or else the `earlier` one unless that is unset.
    fn key_file(&self, earlier: Option<PathBuf>) -> Result<Option<PathBuf>> {
        let Some(file) = &self.api_key_file else {
            return Ok(earlier.filter(|_| !self.unset.iter().any(|flag| flag.starts_with("--api-key"))));
        };
        if !file.is_file() || llama::first_key(&fs_err::read(file)?).is_none() {
            return Err(
                Error::usage(format!("`{}` is not a file that holds a key", file.display())).hint(Hint::CheckPath)
            );
        }
        Ok(Some(std::path::absolute(file)?))
    }

    fn apply(&self, workload: &mut Workload) -> Result<()> {
        if self.unset.iter().any(|flag| flag == "--check") {
            workload.check = None;
        }
        if self.unset.iter().any(|flag| flag == "--max-slowdown") {
            workload.max_slowdown = USUAL_MAX_SLOWDOWN;
        }
        if let Some(program) = &self.check {
            workload.check = Some(line::check_program(program)?);
        }
        workload.max_slowdown = self.max_slowdown.unwrap_or(workload.max_slowdown);
        Ok(())
    }
}

/// The port that the service had before, or else the first free one.
fn port(earlier: Option<&Workload>) -> String {
    if let Some(port) = earlier.and_then(|earlier| earlier.line.settings().value("--port").map(String::from)) {
        return port;
    }
    let free = PORTS.clone().find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    free.unwrap_or(PORTS.start).to_string()
}

/// Where the unit of another user starts. Root is often in a folder that nobody else may enter.
fn folder_for(account: &Account, store: &Store, line: &Line) -> Result<PathBuf> {
    store.active()?;
    let user = account.name();
    if !account.may_use(&store.launchers().join(llama::SERVER)) {
        let message = format!("`{user}` cannot reach the store in `{}`", store.home().display());
        return Err(Error::needs_user(Cause::FILESYSTEM, message).hint(Hint::MakeSystemStore));
    }
    let elsewhere = Line { folder: "/".into(), ..line.clone() };
    let files = |line: &Line| (line.settings().served(), line.settings().named_files());
    if account.may_use(&line.folder) {
        Ok(line.folder.clone())
    } else if files(&elsewhere) == files(line) {
        Ok(elsewhere.folder)
    } else {
        let message = format!("`{user}` cannot enter `{}`, where the line's paths start", line.folder.display());
        Err(Error::needs_user(Cause::FILESYSTEM, message).hint(Hint::LetUserServe(user)))
    }
}

/// `None` if the unit runs as whoever runs gfxup.
fn account(user: Option<&str>) -> Result<Option<Account>> {
    match (user, process::is_root()) {
        (None, false) => Ok(None),
        (None, true) => Err(Error::usage("a system unit needs a user to run as").hint("name one with `--user NAME`")),
        (Some(_), false) => Err(Error::usage("only root can name the user of a unit").hint("leave `--user` out")),
        (Some(name), true) => {
            let unknown = || Error::usage(format!("there is no user `{}`", text::excerpt(name)));
            Ok(Some(Account::named(name).ok_or_else(unknown)?.in_groups(gpu_groups())).filter(Account::is_to_be_taken))
        }
    }
}

fn gpu_groups() -> Vec<&'static str> {
    ["render", "video"].into_iter().filter(|group| account::group_id(group).is_some()).collect()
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

fn remove(app: &App, unit: Unit) -> Result<Answer> {
    let store = app.store()?;
    if store.services()?.remembered.iter().all(|known| known.unit != unit) {
        return Err(Error::usage(format!("gfxup does not look after {unit}")).hint("`gfxup status` shows the services"));
    }
    let gone = ops::service::remove(&store, &store.lock(&app.ui)?, |known| known.unit == unit)?;
    let is_own = gone.iter().any(|service| service.own_workload.is_some());
    let text = if is_own {
        format!("stopped and removed {unit}")
    } else {
        format!("gfxup no longer looks after {unit}, which stays as it is")
    };
    let timer = store.services()?.timer_since.is_some();
    Ok(Answer::new(Page::new().line(text).finish(), ChangedService { changed: true, unit, url: None, timer }))
}

fn watch(app: &App) -> Result<Answer> {
    let store = app.store()?;
    while let Some((profile, report)) = ops::service::watch(&store, &app.ui)? {
        status::tell(app, &profile, &Keeper::new(&store, None, Patience::NONE)?, Command::Settle, &report);
    }
    Ok(Answer::new(String::new(), Nothing {}))
}

fn settle(app: &App) -> Result<Answer> {
    let store = app.store()?;
    let (keeper, open) = (Keeper::new(&store, None, Patience::NONE)?, store.services()?.switches);
    let Some(mut report) = ops::service::settle(&store, &keeper, &app.ui)? else {
        return Ok(Answer::new(String::new(), Nothing {}));
    };
    let undone = open
        .iter()
        .map(|switch| (store.with_profile(&switch.profile), switch))
        .find(|(profile, switch)| !profile.is_active(&switch.to));
    let profile = undone.map_or(store, |(profile, _)| profile);
    report.active = profile.active().ok();
    status::tell(app, &profile, &keeper, Command::Settle, &report);
    Ok(Answer { error: report.error, ..Answer::new(String::new(), Nothing {}) })
}
