//! The flags of the commands that run the user's own model.

use std::ffi::OsString;

use clap::{Args, Subcommand};

use super::{BackendChoice, Source};
use crate::cli::values;
use crate::label::Label;
use crate::publisher::Tag;
use crate::workload::USUAL_MAX_SLOWDOWN;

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
