//! The flags of the commands that prepare builds for other machines.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;

use super::{Hardware, Release};
use crate::cli::values;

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
