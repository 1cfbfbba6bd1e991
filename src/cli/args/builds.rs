//! The flags of the commands that find, prove and install builds and runtimes.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Demands, Hardware, Release, Serving, Source};
use crate::cli::values;
use crate::container::Reference;
use crate::digest::Sha256;
use crate::domain::proof::Proof;
use crate::host::GpuChoice;
use crate::label::Label;
use crate::publisher::Tag;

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
    /// Targets such as gfx1201, or families such as gfx120X, in place of this machine's
    #[arg(long, value_name = "TARGET,...", value_delimiter = ',', value_parser = values::targets)]
    pub gfx: Vec<values::Targets>,
    /// The GPUs to serve, as for `install`
    #[arg(long, value_name = "GPU,...", value_delimiter = ',')]
    pub gpu: Vec<GpuChoice>,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub demands: Demands,
    /// Use this container image, through podman or docker
    #[arg(long, value_name = "REF", conflicts_with_all = ["from", "tag", "compile", "locked", "fastest", "cmake_arg"])]
    pub image: Option<Reference>,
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
    #[command(flatten)]
    pub accept: Accept,
    #[command(flatten)]
    pub serving: Serving,
    /// Show the candidates and why each ranks where it does, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Accept {
    /// Take a build that would be held back for these causes, such as slower. `untried` goes on without a workload that
    /// cannot be tried
    #[arg(long = "accept", value_name = "CAUSE,...", value_delimiter = ',', value_parser = values::hold)]
    pub causes: Vec<crate::error::Cause>,
}

#[derive(Args)]
pub struct Update {
    #[command(flatten)]
    pub serving: Serving,
    /// What the timer passes: wait an hour for an idle server, and rest after long trials
    #[arg(long, hide = true)]
    pub nightly: bool,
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
    #[command(flatten)]
    pub accept: Accept,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Pin {
    /// A tag or a build number; another than the active one is tested and installed [default: the active one]
    pub tag: Option<Tag>,
    /// Lift the pin, a lock file's or a rollback's too
    #[arg(long, conflicts_with = "tag")]
    pub off: bool,
    #[command(flatten)]
    pub accept: Accept,
    #[command(flatten)]
    pub serving: Serving,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Args)]
pub struct Verify {
    /// Archives, or folders with llama-server somewhere in them
    #[arg(value_name = "ARCHIVE|DIR")]
    pub paths: Vec<PathBuf>,
    /// Check this container image, through podman or docker
    #[arg(long, value_name = "REF", conflicts_with_all = ["paths", "sha256", "ordering", "glibc", "rpc"])]
    pub image: Option<Reference>,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub demands: Demands,
    /// Run nothing: only read the files
    #[arg(long = "static", conflicts_with_all = ["model", "rpc"])]
    pub is_static: bool,
    /// Go this far and fail if that cannot be done here: static, start or inference [default: as far as it can]
    #[arg(long, value_parser = values::proof, conflicts_with = "is_static")]
    pub proof: Option<Proof>,
    /// Fail on any flaw that is found; unlike `--require agreement`, this needs no GPU
    #[arg(long)]
    pub deny_flaws: bool,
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
    #[command(flatten)]
    pub serving: Serving,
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
