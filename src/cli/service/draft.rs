//! Makes a service's unit and its workload of what the owner typed, and of what the service had before.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use crate::cli::args::Guarding;
use crate::cli::line::{self, Typed};
use crate::domain::workload::{USUAL_MAX_SLOWDOWN, Workload};
use crate::engine::service::unit_files::{Server, UnitFiles};
use crate::engine::service::variables;
use crate::error::{Cause, Error, Hint, Result};
use crate::label::Label;
use crate::llama::{self, CommandLine, Line, Pasted};
use crate::ops::service::NewService;
use crate::process::{self, Account, account};
use crate::store::Store;
use crate::systemd::Unit;
use crate::text;

/// The first of these that is free is stated for a line that names no port.
const PORTS: std::ops::Range<u16> = 8080..8180;

pub struct Draft {
    pub unit: Unit,
    pub command: CommandLine,
    /// It has all but the arguments and the variables, which `command` has.
    frame: Workload,
}

impl Draft {
    /// A whole new line. Only the key, the port, the check and the allowance carry over.
    pub fn new(store: &Store, unit: &Unit, typed: Typed, user: Option<&str>, guarding: &Guarding) -> Result<Self> {
        let earlier = earlier_workload(store, unit)?;
        let account = account(user)?;
        let folder = match &account {
            Some(other) => folder_for(other, store, &typed.line)?,
            None => typed.line.folder.clone(),
        };
        let mut command = typed.command;
        // Root's own folders are no use to another user.
        let is_roots = |name: &str| account.is_some() && name.starts_with("XDG_");
        command.variables.retain(|name, _| llama::is_stored_variable(name) && !is_roots(name));
        if let Some(earlier_command) = UnitFiles::new(store)?.read_server(unit)? {
            command.keep_key_of(&earlier_command, earlier.as_ref().map_or(&folder, |earlier| &earlier.line.folder));
        }
        if typed.line.settings().last("--port").is_none() {
            command.arguments.extend(["--port".into(), port(earlier.as_ref())]);
        }

        let home = account.as_ref().map_or(typed.line.home, Account::home);
        let mut frame = Workload::new(name_of(unit)?, Line { folder, home, account, ..Line::default() });
        if let Some(earlier) = earlier {
            frame.max_slowdown = earlier.max_slowdown;
            frame.check = earlier.check;
        }
        let mut draft = Self { unit: unit.clone(), command, frame };
        draft.apply(guarding)?;
        Ok(draft)
    }

    /// The line that the service has, with the flags and variables of `words` in place of its own.
    pub fn changed(store: &Store, unit: &Unit, words: &[String], guarding: &Guarding) -> Result<Self> {
        let (Some(mut command), Some(frame)) =
            (UnitFiles::new(store)?.read_server(unit)?, earlier_workload(store, unit)?)
        else {
            let message = format!("the unit or the workload of {unit} is gone");
            return Err(Error::needs_user(Cause::SERVICE, message).hint(Hint::RemoveService(unit.to_string())));
        };
        command.variables.retain(|name, _| llama::is_stored_variable(name));
        let mut draft = Self { unit: unit.clone(), command, frame: Workload { standings: Vec::new(), ..frame } };
        draft.apply(guarding)?;

        let pasted = Pasted::parse(words).on_this_machine();
        let mut given = CommandLine { arguments: pasted.arguments, variables: pasted.variables };
        let here = std::env::current_dir()?;
        if here != draft.frame.line.folder {
            given.start_paths_from(&here);
        }
        let is_pinned = draft.command.variables.get("LLAMA_CACHE").is_some_and(|cache| store.is_pinned(cache.as_ref()));
        if given.names_files_to_fetch() {
            if is_pinned {
                draft.command.unset("LLAMA_CACHE");
                draft.command.unset("--offline");
            }
            let is_for_cache = |name: &String| name.starts_with("HF_") || name.contains("CACHE");
            let mut own = process::own_variables();
            own.retain(|name, _| {
                is_for_cache(name) && llama::is_stored_variable(name) && draft.frame.line.account.is_none()
            });
            draft.command.variables.extend(own);
        }
        draft.command.set(given);
        if draft.command.value("--port").is_none() {
            draft.command.arguments.extend(["--port".into(), port(None)]);
        }
        line::require_model(&draft.workload().line)?;
        Ok(draft)
    }

    pub fn workload(&self) -> Workload {
        let Line { folder, home, account, .. } = self.frame.line.clone();
        let line = Line { home, account, ..Line::new(&self.command.arguments, &self.command.variables, &folder) };
        Workload { line, unit: Some(self.unit.to_string()), ..self.frame.clone() }
    }

    /// Moves the line's secrets into variables, and adds what a launcher needs.
    pub fn finish(mut self, store: &Store, always_starts: bool) -> NewService {
        let Line { folder, account, .. } = self.frame.line.clone();
        let has_secret = self.command.hide_secrets(&folder);
        let workload = self.workload();
        self.command.variables.extend(variables::for_server(store));
        self.command.variables.insert("GFXUP_STRICT".into(), "1".into());
        let user = process::is_root().then(|| (account.map_or("root".into(), |account| account.name()), gpu_groups()));
        let server = Server { command: self.command, folder, user, has_secret };
        NewService { unit: self.unit, server, workload, always_starts }
    }

    fn apply(&mut self, guarding: &Guarding) -> Result<()> {
        for flag in &guarding.unset {
            self.command.unset(flag);
        }
        if let Some(file) = guarding.key_file(None)? {
            let arguments = vec!["--api-key-file".into(), file.to_string_lossy().into()];
            self.command.set(CommandLine { arguments, ..CommandLine::default() });
        }
        guarding.apply(&mut self.frame)
    }
}

fn name_of(unit: &Unit) -> Result<Label> {
    unit.as_str().strip_suffix(".service").unwrap_or_default().parse().map_err(Error::usage)
}

/// The service may be moving here from another profile.
fn earlier_workload(store: &Store, unit: &Unit) -> Result<Option<Workload>> {
    let name = name_of(unit)?;
    let is_own = |workload: &Workload| workload.name == name && workload.unit.as_deref() == Some(unit.as_str());
    Ok(store.profiles().flat_map(|profile| profile.workloads().unwrap_or_default()).find(is_own))
}

impl Guarding {
    pub(super) fn is_empty(&self) -> bool {
        self.max_slowdown.is_none() && self.check.is_none() && self.api_key_file.is_none() && self.unset.is_empty()
    }

    /// The key file that is given now, or else the `earlier` one unless that is unset.
    pub(super) fn key_file(&self, earlier: Option<PathBuf>) -> Result<Option<PathBuf>> {
        let Some(file) = &self.api_key_file else {
            let is_unset = self.unset.iter().any(|flag| flag.starts_with("--api-key"));
            return Ok(if is_unset { None } else { earlier });
        };
        if !file.is_file() || llama::first_key(&fs_err::read(file)?).is_none() {
            return Err(
                Error::usage(format!("`{}` is not a file that holds a key", file.display())).hint(Hint::CheckPath)
            );
        }
        Ok(Some(std::path::absolute(file)?))
    }

    pub(super) fn apply(&self, workload: &mut Workload) -> Result<()> {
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
