//! The flags that concern the owner's services.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::cli::values;
use crate::systemd::Unit;

/// For each command that switches, or that needs the GPU's room.
#[derive(Args, Default)]
pub struct Serving {
    /// The systemd unit of your server, to stop when that is needed and start again
    #[arg(long, value_name = "UNIT")]
    pub service: Option<Unit>,
    /// Stop a service at once, without waiting until it is idle
    #[arg(long)]
    pub now: bool,
}

#[derive(Subcommand)]
pub enum Service {
    /// Serve a line under systemd, or take a unit that is there, and keep it updated
    Add(ServiceAdd),
    /// Change some flags of a service, and keep the old line if the new one fails
    Set(ServiceSet),
    /// Stop a service until you start it, or until a reboot
    Stop {
        /// The service, which can be left out if there is only one
        name: Option<Unit>,
    },
    /// Start a service, and wait until it answers
    Start {
        /// The service, which can be left out if there is only one
        name: Option<Unit>,
    },
    /// Show a service's log
    Logs {
        /// The service, which can be left out if there is only one
        name: Option<Unit>,
        /// Go on showing new lines
        #[arg(short, long)]
        follow: bool,
        /// How many lines to show
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 100)]
        lines: usize,
    },
    /// Remove all that gfxup wrote for a service
    Remove {
        /// The service, as `status` names it
        name: Unit,
    },
    /// Watch the services while a build is on probation
    #[command(hide = true)]
    Watch,
    /// Finish what a killed run left
    #[command(hide = true)]
    Settle,
}

#[derive(Args)]
pub struct ServiceAdd {
    /// What to call the new unit; with no ARGS, a unit that is there
    #[arg(value_name = "NAME|UNIT")]
    pub unit: Unit,
    /// Take the running service NAME of this compose file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["arguments", "user"])]
    pub compose: Option<PathBuf>,
    /// When to update, as HH:MM or a systemd calendar such as "Sun 04:00" [default: between 03:00 and 04:00]
    #[arg(long, value_name = "TIME", value_parser = values::calendar)]
    pub at: Option<String>,
    /// Turn the nightly update off
    #[arg(long, conflicts_with = "at")]
    pub no_timer: bool,
    /// For root: the user that the new unit runs as
    #[arg(long, value_name = "NAME", requires = "arguments")]
    pub user: Option<String>,
    #[command(flatten)]
    pub guarding: Guarding,
    #[command(flatten)]
    pub change: ServiceChange,
}

#[derive(Args)]
#[command(mut_arg("arguments", |arg| arg.help("The arguments to llama-server that are to change")))]
pub struct ServiceSet {
    /// The service, as `status` names it
    #[arg(value_name = "NAME")]
    pub unit: Unit,
    #[command(flatten)]
    pub guarding: Guarding,
    #[command(flatten)]
    pub change: ServiceChange,
}

#[derive(Args)]
pub struct ServiceChange {
    /// Stop the service at once, without waiting until it is idle
    #[arg(long)]
    pub now: bool,
    /// Your arguments to llama-server
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
}

/// These flags set what a service is held to. Each setting stays until it is given again or unset.
#[derive(Args, Default)]
pub struct Guarding {
    /// How much slower an update may make it [default: 15]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub max_slowdown: Option<u8>,
    /// A test of your own, which gets GFXUP_URL and GFXUP_API_KEY and must exit 0
    #[arg(long, value_name = "PROGRAM")]
    pub check: Option<OsString>,
    /// A file with the key that clients need, and with which gfxup asks the server
    #[arg(long, value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,
    /// Remove a setting that the service has, as in --unset=--api-key or --unset=--check
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub unset: Vec<String>,
}
