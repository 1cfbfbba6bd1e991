//! Flags in, an answer and an exit code out.

mod args;
mod bisect;
mod builds;
mod fleet;
mod host;
mod inside;
mod install;
mod line;
mod pin;
mod profiles;
mod releases;
mod rocm;
mod run;
mod self_update;
mod service;
mod settings;
mod status;
mod timer;
mod tune;
mod update;
mod values;
mod verify;
mod workloads;

use std::process::ExitCode;

use clap::{ColorChoice, FromArgMatches};
use serde::Serialize;
use serde_json::Value;

use crate::domain::choices::Choices;
use crate::engine::Proofs;
use crate::engine::service::unit_files::UnitFiles;
use crate::engine::service::{Patience, ServiceManager};
use crate::error::{Blame, Error, Hint, Result};
use crate::fetch::{Location, Network};
use crate::process;
use crate::progress::Progress;
use crate::publisher::Catalog;
use crate::store::Store;
use crate::store::config::Config;
use crate::systemd::Unit;
use crate::ui::{self, Ui, Volume, json};
use args::{Cli, Command, Global, Rocm, SelfCommand, Serving};

/// The documented exit codes.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    NotWorking = 1,
    Usage = 2,
    NeedsUser = 3,
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        match error.blame {
            Blame::Build | Blame::Supplier => Self::NotWorking,
            Blame::Input => Self::Usage,
            Blame::Network | Blame::Machine => Self::NeedsUser,
        }
    }
}

/// Runs gfxup on this process's arguments, or acts as a launcher if it was started as one.
pub fn main() -> ExitCode {
    if let Some(exit) = inside::run().or_else(run::as_launcher) {
        return exit;
    }
    self_update::hand_over();
    process::adapt_to_parent();
    let Cli { command, global } = match command().try_get_matches().and_then(|found| Cli::from_arg_matches(&found)) {
        Ok(cli) => cli,
        Err(error) => return refuse(error),
    };
    ui::choose_colours((global.color != ColorChoice::Auto).then_some(global.color == ColorChoice::Always));
    let volume = match (global.quiet, global.verbose) {
        (true, _) => Volume::Quiet,
        (false, 0) => Volume::Normal,
        (false, _) => Volume::Verbose,
    };
    let app = App {
        ui: Ui { volume, may_prompt: !global.non_interactive, ..Ui::default() },
        global,
        proofs: Proofs::default(),
    };
    if !matches!(command, Command::Run { .. }) {
        process::clean_up_on_signals(ui::restore_terminal);
    }
    let is_heavy = matches!(
        command,
        Command::Install(_)
            | Command::Update(_)
            | Command::Pin(_)
            | Command::Verify(_)
            | Command::Mirror(_)
            | Command::Bench(_)
            | Command::Tune(_)
            | Command::Bisect(_)
    );
    if let Some(Err(error)) = is_heavy.then(process::require_room) {
        return app.deliver(install::unstarted(error).unwrap_or_else(Answer::from));
    }
    if let Ok(store) = Store::locate() {
        // Whoever may not change the units leaves them to the next command.
        let _ = UnitFiles::new(&store).and_then(|files| files.migrate());
    }
    let answer = match command {
        Command::Install(args) => install::install(&app, &args).or_else(install::unstarted),
        Command::Update(args) => update::update(&app, &args).or_else(install::unstarted),
        Command::Verify(args) => verify::verify(&app, &args).or_else(install::unstarted),
        Command::Detect => host::detect(),
        Command::Doctor(args) => host::doctor(&app, &args),
        Command::Run { command } => return run::run(&app, &command),
        Command::Explain { log, exit_code } => run::explain(&app, log.as_deref(), exit_code),
        Command::Releases(args) => releases::releases(&app, &args),
        Command::Workload(command) => workloads::workload(&app, command),
        Command::Bench(args) => workloads::bench(&app, &args),
        Command::Tune(args) => tune::tune(&app, &args),
        Command::Bisect(args) => bisect::bisect(&app, &args),
        Command::List => builds::list(&app),
        Command::Use { build, serving } => builds::choose(&app, &build, &serving),
        Command::Rollback(serving) => builds::rollback(&app, &serving),
        Command::Pin(args) => pin::pin(&app, &args),
        Command::Status => status::status(&app),
        Command::History { limit } => status::history(&app, limit.get()),
        Command::Service(command) => service::service(&app, command),
        Command::Prune { keep } => builds::prune(&app, keep),
        Command::Env { format } => builds::env(&app, format),
        Command::Rocm(Rocm::List) => rocm::list(&app),
        Command::Rocm(Rocm::Install(args)) => rocm::install(&app, &args),
        Command::Rocm(Rocm::Remove { version }) => rocm::remove(&app, &version),
        Command::Profile(args::Profile::List) => profiles::list(&app),
        Command::Profile(args::Profile::Remove { name }) => profiles::remove(&app, &name),
        Command::Mirror(args) => fleet::mirror(&app, &args),
        Command::Lock(args) => fleet::lock(&app, &args),
        Command::Pack { file, mirror } => fleet::pack(&app, file.as_deref(), mirror.as_deref()),
        Command::SelfCommand(SelfCommand::Update(source)) => self_update::update(&app, &source),
        Command::SelfCommand(SelfCommand::RenewLaunchers) => self_update::renew_launchers(&app),
        Command::SelfCommand(SelfCommand::Uninstall) => self_update::uninstall(&app),
        Command::Completions { shell } => Ok(self_update::completions(shell)),
    };
    app.deliver(answer.unwrap_or_else(Answer::from))
}

/// The definition of the command line, from which the man page is made.
pub fn command() -> clap::Command {
    args::help::command()
}

struct App {
    ui: Ui,
    global: Global,
    proofs: Proofs,
}

/// What a command has to say, in both forms.
struct Answer {
    text: String,
    /// The command's own fields, rendered. Nothing reads them back.
    fields: Value,
    error: Option<Error>,
    /// Next steps, besides the error's own.
    hints: Vec<Hint>,
    /// Told after the answer.
    notes: Vec<String>,
    /// Told last and kept out of the JSON, where a script would take them for something that the build needs.
    asides: Vec<Hint>,
}

impl Answer {
    fn new(text: String, fields: impl Serialize) -> Self {
        Self {
            text,
            fields: serde_json::to_value(fields).unwrap_or_default(),
            error: None,
            hints: Vec::new(),
            notes: Vec::new(),
            asides: Vec::new(),
        }
    }

    fn steps(&self) -> Vec<Hint> {
        steps(&self.hints, self.error.as_ref())
    }

    fn document(&self) -> String {
        json::Outcome::new(&self.fields, self.error.as_ref(), &self.steps()).render()
    }
}

/// The error's steps come last, as they are the most general.
fn steps(hints: &[Hint], error: Option<&Error>) -> Vec<Hint> {
    let own = error.iter().flat_map(|error| &error.hints).filter(|step| !hints.contains(step));
    hints.iter().chain(own).cloned().collect()
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self { error: Some(error), ..Self::new(String::new(), json::Nothing {}) }
    }
}

impl App {
    fn store(&self) -> Result<Store> {
        let store = Store::locate()?.with_profile(&self.global.profile);
        store.clean_old_secrets();
        Ok(store)
    }

    fn catalog(&self, mirror: Option<Location>) -> Result<Catalog> {
        if let Some(mirror) = mirror.as_ref().filter(|mirror| mirror.is_exposed()) {
            self.ui.warn(&format!(
                "`{mirror}` is plain http, so its index could be altered on the way; `--locked` or https prevents that"
            ));
        }
        Catalog::new(mirror, self.network(), self.config()?.publishers)
    }

    /// A lock file names its builds itself, so it needs no publisher defined.
    fn note_unknown_publishers(&self, catalog: &Catalog, choices: &Choices) {
        for name in catalog.unknown_publishers().into_iter().filter(|_| !choices.is_fixed()) {
            self.ui.note(&format!(
                "the mirror's builds from `{name}` are left out, as no publisher here has that name; \
                 add it to `config.toml`, or correct the mirror's `index.toml`"
            ));
        }
    }

    fn config(&self) -> Result<Config> {
        Config::read(self.store()?.home())
    }

    fn manager(&self, serving: &Serving) -> Result<ServiceManager> {
        let store = self.store()?;
        let read = || self.config().map(|config| config.service).or_else(|_| Config::setting(store.home(), "service"));
        let configured = if serving.service.is_none() { read()? } else { None };
        // That file may be shared with machines that have no systemd, where nothing is lost while no build runs.
        let is_moot = |unit: &Unit| unit.state_if_any().is_err() && store.require_unused(&[]).is_ok();
        let (moot, configured): (Vec<_>, Vec<_>) = configured.into_iter().partition(is_moot);
        moot.iter().for_each(|unit| self.ui.warn(&format!("systemd cannot be reached, so {unit} is not looked after")));
        let named = serving.service.iter().chain(&configured).next().cloned();
        ServiceManager::new(&store, named, if serving.now { Patience::NONE } else { Patience::MINUTE })
    }

    fn network(&self) -> Network {
        if self.global.offline { Network::Off } else { Network::On }
    }

    fn deliver(&self, answer: Answer) -> ExitCode {
        let printed = if self.global.json { ui::print(&answer.document()) } else { ui::print(&answer.text) };
        let unprinted = printed.err().map(|error| {
            Error::needs_user(crate::error::Cause::FILESYSTEM, format!("could not write the answer: {error}"))
        });
        let steps = answer.steps();
        answer.notes.iter().for_each(|note| self.ui.note(note));
        let error = answer.error.or(unprinted);
        match &error {
            Some(error) => self.ui.error(&Error { hints: steps, ..error.clone() }),
            None if self.global.quiet && self.global.json => {}
            None => self.ui.hints(&Vec::from_iter(
                steps.into_iter().chain(answer.asides.into_iter().filter(|_| !self.global.quiet)),
            )),
        }
        ExitCode::from(error.map_or(Exit::Done, Exit::from) as u8)
    }
}

/// Help and wrong usage. A script that asked for JSON gets it here too.
fn refuse(mut error: clap::Error) -> ExitCode {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(corrected) = args::help::with_forgotten_dashes(&words) {
        let corrected = crate::text::printable(&crate::text::shell_line(&corrected));
        let message = format!("llama-server's arguments go after `--`\n\n  tip: run `{corrected}`\n");
        error = clap::Error::raw(clap::error::ErrorKind::UnknownArgument, message);
    }
    args::help::suggest(&mut error);
    let _ = error.print();
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let message = error.to_string();
        let first_paragraph = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let tips = message
            .lines()
            .filter_map(|line| line.trim().strip_prefix("tip: "))
            .map(|tip| crate::text::excerpt(tip).into());
        let _ = ui::print(
            &Answer::from(Error::usage(crate::text::excerpt(first_paragraph)).hints(tips).hint("see `gfxup --help`"))
                .document(),
        );
    }
    ExitCode::from(if error.use_stderr() { Exit::Usage } else { Exit::Done } as u8)
}
