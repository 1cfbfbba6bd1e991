//! `gfxup-build.toml`, which travels inside a build that gfxup compiled or packed.

use serde::{Deserialize, Serialize};

use super::{Check, Detail, Layout, Name};
use crate::error::Cause;
use crate::host::{self, Host};
use crate::publisher::{Tag, pinned};

pub const FILE: &str = "gfxup-build.toml";
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Provenance {
    version: u32,
    pub tag: Option<Tag>,
    pub commit: Option<String>,
    /// The CPU features that it was compiled to use.
    #[serde(default)]
    pub cpu: Vec<String>,
}

impl Provenance {
    pub fn new(tag: Option<Tag>, commit: Option<String>, cpu: Vec<String>) -> Self {
        Self { version: VERSION, tag, commit, cpu }
    }

    pub fn read(layout: &Layout) -> Option<Self> {
        pinned::read_versioned(&std::fs::read(layout.bin().join(FILE)).ok()?, FILE, VERSION).ok()
    }

    pub fn render(&self) -> String {
        toml::to_string(self).expect("it holds only strings and a small number")
    }
}

/// Tells a lesser CPU so before it meets an illegal instruction.
pub(super) fn check_cpu(layout: &Layout, host: &Host) -> Option<Check> {
    let needed = Provenance::read(layout)?.cpu;
    let present = host::cpu_features(&host.root)?;
    let lacking = crate::text::excerpt(&crate::text::list(needed.iter().filter(|feature| !present.contains(feature))));
    let detail = Detail::NeedsCpuFeatures { lacking: lacking.clone() };
    (!lacking.is_empty()).then(|| Check::failed(Name::Elf, Cause::ILLEGAL_INSTRUCTION, detail))
}
