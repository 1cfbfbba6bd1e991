//! The command line. Help, the man page and completions all come from here.

mod builds;
mod choices;
mod fleet;
pub mod help;
mod services;
mod workloads;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ColorChoice, Parser, Subcommand};

pub use self::builds::*;
pub use self::choices::*;
pub use self::fleet::*;
pub use self::services::*;
pub use self::workloads::*;
use super::values;
use crate::label::Label;
use crate::ui::environment::Format;

const EXIT_CODES: &str =
    "Exit codes: 0 done; 1 checked and not working; 2 wrong usage; 3 needs you (the step is printed).";

/// Installs a llama.cpp that provably works on this machine's AMD GPU, and keeps it working
#[derive(Parser)]
#[command(name = "gfxup", version, after_help = EXIT_CODES, max_term_width = 100, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print one JSON document on standard output, on failure too
    #[arg(long, global = true)]
    pub json: bool,
    /// The profile to work on; `install` makes it
    #[arg(long, global = true, env = values::PROFILE, hide_env_values = true, value_name = "NAME", value_parser = values::profile, default_value = "default")]
    pub profile: Label,
    /// Never ask a question (implied without a terminal)
    #[arg(long, global = true)]
    pub non_interactive: bool,
    /// Consent to installing system packages
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Use no network
    #[arg(long, global = true)]
    pub offline: bool,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
    /// Tell more: each check, what it measured, and where each library comes from
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Tell no steps or progress
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Install the best llama.cpp that works on this machine
    Install(Install),
    /// Move to a newer release if it serves you as well, and repair what is broken
    Update(Update),
    /// Say whether all is well, and what is held back
    Status,
    /// Show what each run did and found, newest first
    History {
        /// How many runs to show
        #[arg(long, value_name = "N", value_parser = values::count, default_value = "20")]
        limit: NonZeroUsize,
    },
    /// Serve a model under systemd, with a nightly update
    #[command(subcommand)]
    Service(Service),
    /// Test the active build, or a release before you publish it; changes nothing
    Verify(Verify),
    /// Show this machine's GPUs, ROCm and system
    Detect,
    /// Find what is wrong with this machine, and how to mend it
    Doctor(Doctor),
    /// Run a tool, and name the cause if it dies
    Run {
        /// A tool of the active build or the path of any program, then its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "TOOL [ARGS]")]
        command: Vec<OsString>,
    },
    /// Name the cause of the failure in a log
    Explain {
        /// The log; `-` or nothing reads standard input
        log: Option<PathBuf>,
        /// How the program ended: -11, 139 and SIGSEGV all mean the same
        #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = values::ending)]
        exit_code: Option<crate::process::Ending>,
    },
    /// Show what is published for this machine, newest first
    Releases(Releases),
    /// Show or change the llama-server lines that each update is tried on
    #[command(subcommand)]
    Workload(Workload),
    /// Find a faster build and settings that give the same answers
    Tune(Tune),
    /// Time kept builds on your own work
    Bench(Bench),
    /// Find the release that broke something
    Bisect(Bisect),
    /// Show the kept builds
    List,
    /// Make a kept build the active one
    Use {
        /// Its id or tag, or the start of its id
        build: String,
        #[command(flatten)]
        serving: Serving,
    },
    /// Go back to the build that was active before
    Rollback(Serving),
    /// Stay on one release, or move on again
    Pin(Pin),
    /// Remove old builds, partial downloads and unfinished source builds
    Prune {
        /// How many builds to keep, counting the active one [default: 2, and a better backend's that is waiting to return]
        #[arg(long, value_name = "N", value_parser = values::count)]
        keep: Option<NonZeroUsize>,
    },
    /// Print the environment that the active build is launched in
    Env {
        /// Who is to read it
        #[arg(long, default_value = "shell", ignore_case = true)]
        format: Format,
    },
    /// List or remove profiles, each of which has its own active build
    #[command(subcommand)]
    Profile(Profile),
    /// Keep AMD's ROCm in the store, without root
    #[command(subcommand)]
    Rocm(Rocm),
    /// Copy releases into a folder that any web server can serve
    Mirror(Mirror),
    /// Write a lock file that pins a build for each kind of GPU
    Lock(Lock),
    /// Turn the active build into an archive for other machines
    Pack {
        /// The tar.zst to write, or a folder for it [default: here, unless --mirror is given]
        file: Option<PathBuf>,
        /// Add it to this mirror
        #[arg(long, value_name = "DIR")]
        mirror: Option<PathBuf>,
    },
    /// Update or remove gfxup itself
    #[command(name = "self", subcommand)]
    SelfCommand(SelfCommand),
    /// Print a completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum Profile {
    /// Show each profile and its active build
    List,
    /// Remove a profile, and the builds that no other keeps
    Remove {
        /// As `profile list` shows it
        name: Label,
    },
}

#[derive(Subcommand)]
pub enum SelfCommand {
    /// Replace gfxup and its launchers with the newest release
    Update(Source),
    /// Remove the builds, launchers and everything else that gfxup made
    Uninstall,
    /// What a launcher asks of a package that has been upgraded
    #[command(hide = true)]
    RenewLaunchers,
}

#[derive(Args)]
pub struct Doctor {
    /// Print Markdown for a bug report, without names, addresses, serials or tokens
    #[arg(long)]
    pub report: bool,
    /// Add the end of this log to the report, redacted likewise
    #[arg(long, value_name = "LOG", requires = "report")]
    pub attach: Option<PathBuf>,
    /// Also save this machine's facts as a tree that GFXUP_SYSROOT replays
    #[arg(long, value_name = "DIR")]
    pub save_sysroot: Option<PathBuf>,
}
