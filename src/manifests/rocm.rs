//! `manifests/rocm.toml`.

use serde::Deserialize;

super::embed!(ROCM: Rocm = "rocm.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rocm {
    pub min_version: semver::Version,
    pub libraries: Vec<String>,
    pub opened: std::collections::BTreeMap<String, String>,
    pub essential_symbols: Vec<String>,
    pub prefixes: Vec<String>,
    pub distro_folders: Vec<String>,
    pub private_folders: Vec<String>,
    pub kernel_folders: Vec<String>,
    pub compilers: Vec<String>,
    pub cpu_features: Vec<String>,
}

pub fn is_rocm_library(soname: &str) -> bool {
    ROCM.libraries.iter().any(|prefix| soname.starts_with(prefix))
}
