//! The groups of flags that several commands share.

use std::ffi::OsString;

use clap::{Args, ValueEnum};

use crate::cli::values;
use crate::gfx::Backend;
use crate::host::GpuChoice;
use crate::publisher::Tag;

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

#[derive(Args, Default)]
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
    /// Targets such as gfx1201, or families such as gfx120X, in place of this machine's
    #[arg(long, value_name = "TARGET,...", value_delimiter = ',', value_parser = values::targets)]
    pub gfx: Vec<values::Targets>,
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
    /// What the build must have: mtp, rpc, tls, agreement (no flaw) or a tool's name
    #[arg(long, value_name = "FEATURE,...", value_delimiter = ',', value_parser = values::feature)]
    pub require: Vec<String>,
}
