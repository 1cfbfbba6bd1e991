//! Flags in, an answer and an exit code out.

mod args;
mod bisect;
mod builds;
mod fleet;
mod host;
mod install;
mod itself;
mod profiles;
mod releases;
mod rocm;
mod run;
mod settings;
mod update;
mod values;
mod verify;
mod workloads;

use std::process::ExitCode;

use clap::{ColorChoice, CommandFactory, Parser};
use serde_json::{Value, json};

use crate::config::Config;
use crate::error::{Blame, Error, Result};
use crate::fetch::{Location, Network};
use crate::hint::Hint;
use crate::process;
use crate::progress::Progress;
use crate::publisher::Catalog;
use crate::store::Store;
use crate::ui::{self, Ui, Volume};
use args::{Cli, Command, Global, Itself, Rocm};

const SCHEMA: u32 = 1;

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
    if let Some(exit) = run::as_launcher() {
        return exit;
    }
    itself::hand_over();
    process::adapt_to_parent();
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    ui::choose_colours((global.color != ColorChoice::Auto).then_some(global.color == ColorChoice::Always));
    let volume = match (global.quiet, global.verbose) {
        (true, _) => Volume::Quiet,
        (false, 0) => Volume::Normal,
        (false, _) => Volume::Verbose,
    };
    let app = App { ui: Ui { volume, may_prompt: !global.non_interactive, ..Ui::default() }, global };
    if !matches!(command, Command::Run { .. }) {
        process::clean_up_on_signals(ui::restore_terminal);
    }
    let is_heavy = matches!(
        command,
        Command::Install(_)
            | Command::Update(_)
            | Command::Verify(_)
            | Command::Mirror(_)
            | Command::Bench(_)
            | Command::Bisect(_)
    );
    if let Some(Err(error)) = is_heavy.then(process::require_room) {
        return app.deliver(install::unstarted(error).unwrap_or_else(Answer::from));
    }
    let answer = match command {
        Command::Install(args) => install::install(&app, &args).or_else(install::unstarted),
        Command::Update(args) => update::update(&app, &args).or_else(install::unstarted),
        Command::Verify(args) => verify::verify(&app, &args).or_else(install::unstarted),
        Command::Detect => host::detect(),
        Command::Doctor(args) => host::doctor(&app, &args),
        Command::Run { command } => return run::run(&app, &command),
        Command::Explain { log, exit_code } => run::explain(log.as_deref(), exit_code),
        Command::Releases(args) => releases::releases(&app, &args),
        Command::Workload(command) => workloads::workload(&app, command),
        Command::Bench(args) => workloads::bench(&app, &args),
        Command::Bisect(args) => bisect::bisect(&app, &args),
        Command::List => builds::list(&app),
        Command::Use { build } => builds::choose(&app, &build),
        Command::Rollback => builds::rollback(&app),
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
        Command::Itself(Itself::Update(source)) => itself::update(&app, &source),
        Command::Itself(Itself::RenewLaunchers) => itself::renew_launchers(&app),
        Command::Itself(Itself::Uninstall) => itself::uninstall(&app),
        Command::Completions { shell } => Ok(itself::completions(shell)),
    };
    app.deliver(answer.unwrap_or_else(Answer::from))
}

/// The definition of the command line, from which the man page is made.
pub fn command() -> clap::Command {
    Cli::command()
}

struct App {
    ui: Ui,
    global: Global,
}

/// What a command has to say, in both forms.
struct Answer {
    text: String,
    json: Value,
    error: Option<Error>,
    /// Next steps, besides the error's own.
    hints: Vec<Hint>,
    /// Told last and kept out of the JSON, where a script would take it for something that the build needs.
    aside: Option<Hint>,
}

impl Answer {
    fn new(text: String, json: Value) -> Self {
        Self { text, json, error: None, hints: Vec::new(), aside: None }
    }

    /// The error's steps come last, as they are the most general.
    fn steps(&self) -> Vec<Hint> {
        let own = self.error.iter().flat_map(|error| &error.hints).filter(|step| !self.hints.contains(step));
        self.hints.iter().chain(own).cloned().collect()
    }

    fn fields(&self) -> Value {
        let mut fields = ui::builds::merged(json!({"ok": self.error.is_none()}), &self.json);
        fields["error"] =
            json!(self.error.as_ref().map(|error| json!({"cause": error.cause, "message": error.message})));
        fields["instructions"] = self.steps().iter().map(ui::hints::words).collect();
        fields
    }

    fn document(&self) -> String {
        let document = ui::builds::merged(json!({"schema": SCHEMA}), &self.fields());
        // JSON lets these controls through as they are, and a terminal would obey them.
        let inert = |c: char| if crate::text::is_printable(c) { c.to_string() } else { format!("\\u{:04x}", c as u32) };
        format!("{document:#}\n").chars().map(inert).collect()
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self { error: Some(error), ..Self::new(String::new(), json!({})) }
    }
}

impl App {
    fn store(&self) -> Result<Store> {
        Ok(Store::locate()?.with_profile(&self.global.profile))
    }

    fn catalog(&self, mirror: Option<Location>) -> Result<Catalog> {
        if let Some(mirror) = mirror.as_ref().filter(|mirror| mirror.is_exposed()) {
            self.ui.warn(&format!(
                "`{mirror}` is plain http, so its index could be altered on the way; `--locked` or https prevents that"
            ));
        }
        Catalog::new(mirror, self.network(), self.config()?.publishers)
    }

    fn config(&self) -> Result<Config> {
        Config::read(self.store()?.home())
    }

    fn network(&self) -> Network {
        if self.global.offline { Network::Off } else { Network::On }
    }

    fn deliver(&self, answer: Answer) -> ExitCode {
        let printed = if self.global.json { ui::print(&answer.document()) } else { ui::print(&answer.text) };
        let unprinted = printed.err().map(|error| {
            Error::needs_user(crate::cause::Cause::FILESYSTEM, format!("could not write the answer: {error}"))
        });
        let steps = answer.steps();
        let error = answer.error.or(unprinted);
        match &error {
            Some(error) => self.ui.error(&Error { hints: steps, ..error.clone() }),
            None if self.global.quiet && self.global.json => {}
            None => self.ui.hints(&Vec::from_iter(steps.into_iter().chain(answer.aside))),
        }
        ExitCode::from(error.map_or(Exit::Done, Exit::from) as u8)
    }
}

/// Help and wrong usage. A script that asked for JSON gets it here too.
fn refuse(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let message = error.to_string();
        let first_paragraph = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let _ = ui::print(
            &Answer::from(Error::usage(crate::text::excerpt(first_paragraph)).hint("see `gfxup --help`")).document(),
        );
    }
    ExitCode::from(if error.use_stderr() { Exit::Usage } else { Exit::Done } as u8)
}
