//! The one function that makes the launch environment, for probes and real runs alike.

pub mod masks;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Sysroot, Topology, spelled, stamp};
use crate::llama::{Settings, is_stored_variable};
use crate::manifests::targets;
use crate::text;

pub const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
pub const BLAS_KERNELS: &str = "ROCBLAS_TENSILE_LIBPATH";
/// The kpack files to use in place of a library's own, and those to try before them.
pub const KPACK_FILES: &str = "ROCM_KPACK_PATH";
pub const KPACK_FIRST: &str = "ROCM_KPACK_PATH_PREFIX";
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const PRELOAD: &str = "LD_PRELOAD";
pub const VULKAN_MASK: &str = "GGML_VK_VISIBLE_DEVICES";
/// The variables by which the Vulkan loader takes other drivers than the system's.
pub const VULKAN_DRIVER_CHOICE: [&str; 5] = [
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "VK_ADD_DRIVER_FILES",
    "VK_LOADER_DRIVERS_SELECT",
    "VK_LOADER_DRIVERS_DISABLE",
];

/// Whose ROCm libraries the loader takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ordering {
    Bundled,
    System,
    /// AMD's wheels, unpacked in the store.
    Managed,
}

/// One way to launch a build. Relative paths are inside the build. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub backend: Backend,
    pub ordering: Ordering,
    /// The library folder of the system or managed ROCm that is used.
    pub rocm: Option<PathBuf>,
    pub library_path: Vec<PathBuf>,
    /// Libraries that the search path alone would not win for, as against a `DT_RPATH`.
    pub preload: Vec<PathBuf>,
    pub gfx_override: Option<Gfx>,
    pub gpus: Vec<GpuChoice>,
    /// The targets that the build was found to hold code for.
    pub drives: Vec<Gfx>,
    pub vulkan_mask: Option<String>,
}

impl Plan {
    /// Hashes all of the host that a proof under this plan depends on. `watched` are the host's files that the build
    /// loads. Stored records hold this hash, so the text that is hashed must not change.
    pub fn fingerprint(&self, watched: &[PathBuf], topology: &Topology, root: &Sysroot) -> Sha256 {
        let is_vulkan = self.backend == Backend::Vulkan;
        let drivers = VULKAN_DRIVER_CHOICE.map(|name| if is_vulkan { std::env::var(name).ok() } else { None });
        let drivers = text::list(drivers.map(spelled));
        let files = text::list(watched.iter().map(|path| stamp(path)));
        Sha256::of(format!("{} [{drivers}] {files}", topology.fingerprint(root)))
    }
    /// Such as `bundled`, or `system (/opt/rocm-7.2.3/lib) as gfx1030`.
    pub fn label(&self) -> String {
        let rocm = self.rocm.as_ref().map(|lib| format!(" ({})", lib.display())).unwrap_or_default();
        let substitute = self.gfx_override.map(|gfx| format!(" as {gfx}")).unwrap_or_default();
        format!("{}{rocm}{substitute}", self.ordering)
    }
}

impl std::fmt::Display for Ordering {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Bundled => "bundled",
            Self::System => "system",
            Self::Managed => "managed",
        })
    }
}

/// The variables that the user has set.
#[derive(Clone, Default)]
pub struct Inherited(BTreeMap<OsString, OsString>);

impl Inherited {
    pub fn from_process() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// A proof is about the selected GPUs, whatever this shell happens to mask or override.
    pub fn for_proof() -> Self {
        Self::for_trial(&Settings::default())
    }

    /// A trial has the variables of the line that it tries, in place of this shell's.
    pub fn for_trial(settings: &Settings) -> Self {
        let mut inherited = Self::from_process();
        inherited.0.retain(|name, _| !Self::would_bias(&name.to_string_lossy(), settings));
        inherited.0.extend(settings.variables().into_iter().map(|(name, value)| (name.into(), value.into())));
        inherited
    }

    /// The variables as the tool gets them.
    #[must_use]
    pub fn after(mut self, environment: &Environment) -> Self {
        for (name, value) in &environment.changes {
            self.0.remove(std::ffi::OsStr::new(name));
            self.0.extend(value.iter().map(|value| (name.into(), value.into())));
        }
        self
    }

    /// Whether a variable of this shell must be kept from a server with these settings.
    pub fn would_bias(name: &str, settings: &Settings) -> bool {
        // A line with a home folder was stored with all its variables. Only those that find the drivers still apply.
        let is_the_lines = settings.home.is_some() && is_stored_variable(name);
        (is_the_lines && name != LIBRARY_PATH && !VULKAN_DRIVER_CHOICE.contains(&name))
            || masks::VARIABLES.contains(&name)
            || name.starts_with(OVERRIDE)
            || (name.starts_with("LLAMA_") && name != "LLAMA_CACHE")
    }

    /// For a switch such as `GFXUP_NO_GUARDS`.
    pub fn is_on(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| !["", "0", "false", "no", "off"].contains(&value.trim().to_lowercase().as_str()))
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(std::ffi::OsStr::new(name)).map(|value| value.to_string_lossy().into_owned())
    }
}

#[derive(Clone, Default)]
pub struct Environment {
    /// `None` removes the variable.
    pub changes: BTreeMap<&'static str, Option<String>>,
    pub warnings: Vec<String>,
}

impl Environment {
    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.changes {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// What `name` will be for the tool.
    pub fn effective(&self, name: &str, user: &Inherited) -> Option<String> {
        self.changes.get(name).cloned().unwrap_or_else(|| user.get(name))
    }

    fn set(&mut self, name: &'static str, value: impl Into<String>) {
        self.changes.insert(name, Some(value.into()));
    }

    /// Puts `ours` ahead of the user's entries, without repeats and without the empty entry that means "here".
    fn prepend(&mut self, name: &'static str, ours: &[PathBuf], root: &Path, user: &Inherited) {
        let inherited = user.get(name).unwrap_or_default();
        let ours = ours.iter().map(|path| root.join(path).components().as_path().to_string_lossy().into_owned());
        let mut entries = Vec::new();
        for entry in ours.chain(inherited.split(':').map(str::to_owned)) {
            if !entry.is_empty() && !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        if !entries.is_empty() {
            self.set(name, entries.join(":"));
        }
    }
}

/// What to change in `user` to launch the build at `root` on today's GPUs.
pub fn environment(plan: &Plan, root: &Path, topology: &Topology, user: &Inherited) -> Environment {
    let mut environment = Environment::default();
    environment.prepend(LIBRARY_PATH, &plan.library_path, root, user);
    environment.prepend(PRELOAD, &plan.preload, root, user);
    // A conda environment's OpenSSL looks for its roots where the environment was made, which was staging.
    let roots = root.join("ssl/cacert.pem");
    if user.get("SSL_CERT_FILE").is_none() && roots.exists() {
        environment.set("SSL_CERT_FILE", roots.to_string_lossy());
    }
    let unless_set = |environment: &mut Environment, name, value: &str| {
        if user.get(name).is_none() {
            environment.set(name, value);
        }
    };
    match plan.backend {
        Backend::Rocm => {
            if topology.is_wsl {
                unless_set(&mut environment, "HSA_ENABLE_DXG_DETECTION", "1");
            }
            choose_rocm_devices(&mut environment, plan, topology, user);
        }
        Backend::Vulkan => plan.vulkan_mask.iter().for_each(|mask| unless_set(&mut environment, VULKAN_MASK, mask)),
        // Some CPU builds have a GPU backend too, and it is not what was proven.
        Backend::Cpu if !topology.gpus.is_empty() || !topology.other_gpus.is_empty() => {
            unless_set(&mut environment, VULKAN_MASK, "");
            unless_set(&mut environment, masks::ROCR, "");
        }
        Backend::Cpu => {}
    }
    environment
}

fn choose_rocm_devices(environment: &mut Environment, plan: &Plan, topology: &Topology, user: &Inherited) {
    let selected = topology.select(&plan.gpus);
    let user_masks = masks::describe(user);
    let visible = if user_masks.is_empty() { selected.clone() } else { masks::visible(topology, user) };
    if user_masks.is_empty() && selected.len() < topology.gpus.len() {
        environment.set(masks::ROCR, masks::selecting(topology, &selected));
    } else if !user_masks.is_empty() && visible.is_empty() && !selected.is_empty() {
        environment.warnings.push(format!("{user_masks} hides every GPU, so llama.cpp will run on the CPU"));
    }

    let own = topology.targets(&visible);
    let suits = |substitute: &Gfx| {
        plan.drives.contains(substitute) && (own == [*substitute] || targets::substitutes(&own).contains(substitute))
    };
    let wished = user.get(OVERRIDE);
    let honoured = wished.as_deref().and_then(Gfx::from_override).filter(suits);
    let effective = honoured.or(plan.gfx_override);
    if effective.is_some() || wished.is_some() {
        environment.changes.insert(OVERRIDE, effective.map(Gfx::as_override));
    }
    if let (Some(wished), None, false) = (wished, honoured, own.is_empty()) {
        let wished = text::excerpt(&wished);
        environment
            .warnings
            .push(format!("ignoring `{OVERRIDE}={wished}`, which does not suit {} with this build", text::list(&own)));
    }

    for gpu in visible.iter().filter(|place| !selected.contains(place)).map(|place| &topology.gpus[*place]) {
        let is_driven = gpu.gfx.is_some_and(|gfx| match effective {
            Some(substitute) => gfx == substitute || targets::substitutes(&[gfx]).contains(&substitute),
            None => plan.drives.contains(&gfx),
        });
        if !is_driven {
            let kind = if gpu.integrated { "the integrated GPU" } else { "a GPU" };
            environment
                .warnings
                .push(format!("{user_masks} exposes {kind} ({}), which this build cannot drive", gpu.target_name()));
        }
    }

    if let Some(folder) = user.get(BLAS_KERNELS) {
        let names = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        let needed = effective.map_or(own, |substitute| vec![substitute]);
        if !needed.iter().all(|gfx| names.iter().any(|name| names_target(name, *gfx))) {
            environment.changes.insert(BLAS_KERNELS, None);
            environment
                .warnings
                .push(format!("ignoring `{BLAS_KERNELS}`, which holds no kernels for {}", text::list(needed)));
        }
    }
}

/// Whether a kernel file's name has `gfx` as a whole word.
pub fn names_target(file_name: &str, gfx: Gfx) -> bool {
    file_name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| word.starts_with("gfx") && word.parse().ok() == Some(gfx))
}
