//! The flags of the commands that run the user's own model.

use std::ffi::OsString;

use clap::{Args, Subcommand};

use super::{BackendChoice, Serving, Source};
use crate::cli::values;
use crate::domain::workload::USUAL_MAX_SLOWDOWN;
use crate::label::Label;
use crate::publisher::Tag;

#[derive(Subcommand)]
pub enum Workload {
    /// Add a workload, or replace the one of that name
    Add(WorkloadAdd),
    /// Show the profile's workloads
    List,
    /// Remove a workload, and stop its model being learnt
    Remove {
        /// As `workload list` shows it
        name: Label,
    },
}

#[derive(Args)]
pub struct WorkloadAdd {
    /// What to call it
    pub name: Label,
    /// How much slower an update may make it
    #[arg(long, value_name = "PERCENT", default_value_t = USUAL_MAX_SLOWDOWN, value_parser = values::percent)]
    pub max_slowdown: u8,
    /// A test of your own, which gets GFXUP_URL and GFXUP_API_KEY and must exit 0
    #[arg(long, value_name = "PROGRAM")]
    pub check: Option<OsString>,
    #[command(flatten)]
    pub serving: Serving,
    /// Your arguments to llama-server
    #[arg(last = true, required = true, value_name = "ARGS")]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct Tune {
    /// A service or a workload; it can be left out if there is only one
    pub workload: Option<Label>,
    /// The tokens to read and to generate, for which the time counts
    #[arg(long, value_name = "PROMPT,GENERATED", default_value = "2048,256", value_parser = values::job)]
    pub job: crate::domain::script::Job,
    /// Start no trial that would end after this long
    #[arg(long, value_name = "MINUTES", default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    pub minutes: u16,
    /// Change the service to the winner
    #[arg(long)]
    pub apply: bool,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
pub struct Bench {
    /// Builds as `use` names them, or +PROFILE for a profile's [default: the active one]
    #[arg(value_name = "BUILD|+PROFILE")]
    pub builds: Vec<String>,
    /// Only this workload [default: all of them]
    #[arg(long, value_name = "NAME", conflicts_with = "arguments")]
    pub workload: Option<Label>,
    #[command(flatten)]
    pub serving: Serving,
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
    #[command(flatten)]
    pub serving: Serving,
    /// A test of your own, which finds the release's tools first on PATH. Exit 0 is good, and 125 skips
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
