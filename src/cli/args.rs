//! The command line. Help, the man page and completions all come from here.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};

use super::values;
use crate::checks::Proof;
use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::host::GpuChoice;
use crate::label::Label;
use crate::publisher::Tag;
use crate::ui::environment::Format;
use crate::workload::USUAL_MAX_SLOWDOWN;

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
    /// Tell more, such as where each library comes from
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Tell no steps or progress
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Install the best build that passes every check here
    Install(Install),
    /// Move to a newer proven build, and mend the active one if it fails
    Update(Update),
    /// Check a build, by default the active one, and change nothing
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
    /// Keep your own llama-server command lines, which every new build must pass
    #[command(subcommand)]
    Workload(Workload),
    /// Time kept builds on your own work
    Bench(Bench),
    /// Find the release that broke the checks, a workload, its speed or a command
    Bisect(Bisect),
    /// Show the kept builds
    List,
    /// Make a kept build the active one
    Use {
        /// Its id or tag, or the start of its id
        build: String,
    },
    /// Go back to the build that was active before
    Rollback,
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
    /// Copy what some targets need into a folder that any web server can serve
    Mirror(Mirror),
    /// Pin a build for each target in a lock file
    Lock(Lock),
    /// Turn the active build into a reproducible prebuilt
    Pack {
        /// The tar.zst to write, or a folder for it [default: here, unless --mirror is given]
        file: Option<PathBuf>,
        /// Add it to this mirror
        #[arg(long, value_name = "DIR")]
        mirror: Option<PathBuf>,
    },
    /// Update or remove gfxup itself
    #[command(name = "self", subcommand)]
    Itself(Itself),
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
pub enum Rocm {
    /// Show the installed runtimes, and the pinned versions
    List,
    /// Fetch a version for this machine's GPUs, or mend it
    Install(RocmInstall),
    /// Remove a version that no active build needs
    Remove {
        /// Such as 10.1.0
        #[arg(value_parser = values::rocm)]
        version: semver::Version,
    },
}

#[derive(Args)]
pub struct RocmInstall {
    /// Such as 10.1.0
    #[arg(value_parser = values::rocm)]
    pub version: semver::Version,
    /// Trust the first download of a wheel that has no pin, and record its hash
    #[arg(long)]
    pub allow_unpinned: bool,
    /// Targets such as gfx1201, in place of this machine's
    #[arg(long, value_name = "TARGET,...", value_delimiter = ',')]
    pub gfx: Vec<Gfx>,
    /// The GPUs to serve, as for `install`
    #[arg(long, value_name = "GPU,...", value_delimiter = ',')]
    pub gpu: Vec<GpuChoice>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Subcommand)]
pub enum Itself {
    /// Replace gfxup and its launchers with the newest release
    Update(Source),
    /// Remove the builds, launchers and everything else that gfxup made
    Uninstall,
    /// What a launcher asks of a package that has been upgraded
    #[command(hide = true)]
    RenewLaunchers,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum BackendChoice {
    #[default]
    Auto,
    #[value(alias = "hip")]
    Rocm,
    Vulkan,
    Cpu,
}

impl BackendChoice {
    pub fn named(self) -> Option<Backend> {
        match self {
            Self::Auto => None,
            Self::Rocm => Some(Backend::Rocm),
            Self::Vulkan => Some(Backend::Vulkan),
            Self::Cpu => Some(Backend::Cpu),
        }
    }
}

#[derive(Args)]
pub struct Source {
    /// Download from this mirror alone
    #[arg(long, env = "GFXUP_MIRROR", hide_env_values = true, value_name = "DIR|URL")]
    pub mirror: Option<String>,
}

#[derive(Args)]
pub struct Hardware {
    /// The backend; a named one is never widened
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub backend: BackendChoice,
    /// Targets such as gfx1201, in place of this machine's
    #[arg(long, value_name = "TARGET,...", value_delimiter = ',')]
    pub gfx: Vec<Gfx>,
}

#[derive(Args)]
pub struct Release {
    /// unsloth, lemonade, lemonade-llama, ggml-org, conda-forge, packed or github:OWNER/REPO; for install, also an archive, a
    /// folder or an address
    #[arg(long, value_name = "PUBLISHER")]
    pub from: Option<OsString>,
    /// This release and no other: a tag, a build number, or `latest`, which pins nothing
    #[arg(long)]
    pub tag: Option<Tag>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Demands {
    /// The GPUs to use: numbers from `gfxup detect`, targets, PCI addresses or `all`
    #[arg(long, value_name = "GPU,...", value_delimiter = ',')]
    pub gpu: Vec<GpuChoice>,
    /// What the build must have: mtp, rpc, agreement (no flaw) or a tool's name
    #[arg(long, value_name = "FEATURE,...", value_delimiter = ',', value_parser = values::feature)]
    pub require: Vec<String>,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub demands: Demands,
    /// The SHA-256 of the archive that --from names
    #[arg(long, value_name = "HASH", requires = "from")]
    pub sha256: Option<Sha256>,
    /// How far the build must be proven: static, start or inference
    #[arg(long, default_value = "inference", value_parser = values::proof)]
    pub proof: Proof,
    /// Compile the release's source, or this tree, archive or git URL#REF
    #[arg(long = "source", id = "compile", value_name = "SOURCE", num_args = 0..=1, conflicts_with = "no_source")]
    pub compile: Option<Option<String>>,
    /// Never compile
    #[arg(long)]
    pub no_source: bool,
    /// One more flag for CMake
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub cmake_arg: Vec<String>,
    /// Compiler processes [default: what cores and memory allow]
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    pub jobs: Option<NonZeroUsize>,
    /// Install exactly what this lock file pins, or fail
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "gfxup.lock", conflicts_with_all = ["from", "tag", "compile"])]
    pub locked: Option<PathBuf>,
    /// Prove both ROCm and Vulkan, and take the quicker on your workloads
    #[arg(long, conflicts_with_all = ["backend", "locked", "compile", "proof"])]
    pub fastest: bool,
    /// Try builds again that were rejected here before
    #[arg(long)]
    pub retry_rejected: bool,
    /// Show the candidates and why each ranks where it does, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Update {
    /// The systemd unit of your server, to stop while a candidate needs the GPU
    #[arg(long, value_name = "UNIT")]
    pub service: Option<crate::ops::Service>,
    /// Update every profile
    #[arg(long)]
    pub all: bool,
    /// First rehash every installed file
    #[arg(long)]
    pub verify: bool,
    /// Only report whether there is something newer
    #[arg(long, conflicts_with = "verify")]
    pub check: bool,
    /// Try builds again that were rejected here before
    #[arg(long)]
    pub retry_rejected: bool,
    /// Take a build that would be held back for these causes: missing-feature, new-flaw, slower, output-changed
    #[arg(long, value_name = "CAUSE,...", value_delimiter = ',', value_parser = values::hold)]
    pub accept: Vec<crate::cause::Cause>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Verify {
    /// An archive, or a folder with llama-server somewhere in it
    #[arg(value_name = "ARCHIVE|DIR")]
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub demands: Demands,
    /// Run nothing: only read the files
    #[arg(long = "static", conflicts_with_all = ["model", "rpc"])]
    pub is_static: bool,
    /// Let only this ordering pass: bundled, system or managed
    #[arg(long, value_name = "ORDERING", value_parser = values::ordering)]
    pub ordering: Option<crate::environment::Ordering>,
    /// Also compare every type of weights and of cache with the CPU, on every GPU
    #[arg(long, conflicts_with = "is_static")]
    pub deep: bool,
    /// The SHA-256 that the archive must have
    #[arg(long, value_name = "HASH")]
    pub sha256: Option<Sha256>,
    /// The oldest glibc that it must run on, in place of this machine's
    #[arg(long, value_name = "VERSION", value_parser = values::glibc)]
    pub glibc: Option<String>,
    /// Also generate through these RPC workers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = values::worker)]
    pub rpc: Vec<String>,
    /// Also run this model of yours, and compare it with the CPU
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Also try this workload
    #[arg(long, value_name = "NAME", conflicts_with_all = ["model", "is_static"])]
    pub workload: Option<Label>,
    /// Your llama-server flags for that model
    #[arg(last = true, requires = "model", value_name = "ARGS")]
    pub flags: Vec<OsString>,
}

#[derive(Args)]
pub struct Releases {
    /// Only this publisher, or github:OWNER/REPO
    #[arg(long, value_name = "PUBLISHER")]
    pub from: Option<OsString>,
    /// How many builds to show
    #[arg(long, value_name = "N", value_parser = values::count, default_value = "20")]
    pub limit: NonZeroUsize,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub source: Source,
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

#[derive(Args)]
pub struct Mirror {
    /// The mirror's folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub release: Release,
    /// How many ROCm builds to copy for each target, so that there is one to fall back on
    #[arg(long, value_name = "N", value_parser = values::count, default_value = "2")]
    pub releases: NonZeroUsize,
    /// Copy exactly what this lock file pins
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "tag", "gfx"])]
    pub locked: Option<PathBuf>,
    /// Also copy these versions of managed ROCm
    #[arg(long, value_name = "VERSION,...", value_delimiter = ',', value_parser = values::rocm, conflicts_with = "locked")]
    pub rocm: Vec<semver::Version>,
    /// Remove the other archives of each kind that this run copies, except packed builds
    #[arg(long)]
    pub prune: bool,
}

#[derive(Args)]
pub struct Lock {
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub release: Release,
    /// Also pin these versions of managed ROCm
    #[arg(long, value_name = "VERSION,...", value_delimiter = ',', value_parser = values::rocm)]
    pub rocm: Vec<semver::Version>,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "gfxup.lock")]
    pub output: PathBuf,
}

#[derive(Subcommand)]
pub enum Workload {
    /// Add a workload, or replace the one of that name
    Add {
        /// What to call it
        name: Label,
        /// How much slower an update may make it
        #[arg(long, value_name = "PERCENT", default_value_t = USUAL_MAX_SLOWDOWN, value_parser = values::percent)]
        max_slowdown: u8,
        /// Your arguments to llama-server
        #[arg(last = true, required = true, value_name = "ARGS")]
        arguments: Vec<OsString>,
    },
    /// Show the profile's workloads
    List,
    /// Remove a workload
    Remove {
        /// As `workload list` shows it
        name: Label,
    },
}

#[derive(Args)]
pub struct Bench {
    /// Builds as `use` names them, or +PROFILE for a profile's [default: the active one]
    #[arg(value_name = "BUILD|+PROFILE")]
    pub builds: Vec<String>,
    /// Only this workload [default: all of them]
    #[arg(long, value_name = "NAME", conflicts_with = "arguments")]
    pub workload: Option<Label>,
    /// Arguments to llama-server, in place of a workload
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct Bisect {
    /// A release that works
    #[arg(long, value_name = "TAG")]
    pub good: Tag,
    /// A release that does not
    #[arg(long, value_name = "TAG")]
    pub bad: Tag,
    /// The publisher [default: the active build's]
    #[arg(long, value_name = "PUBLISHER")]
    pub from: Option<OsString>,
    /// The backend [default: the active build's]
    #[arg(long, default_value = "auto", ignore_case = true, hide_default_value = true)]
    pub backend: BackendChoice,
    /// Only this workload [default: all of them]
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub workload: Option<Label>,
    #[command(flatten)]
    pub source: Source,
    /// A test of your own, which finds the release's tools first on PATH. Exit 0 is good, and 125 skips
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
