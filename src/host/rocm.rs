//! Every ROCm installed on the host.

use std::path::{Path, PathBuf};

use semver::Version;
use serde::Serialize;

use super::Sysroot;
use crate::manifests::rocm::ROCM;
use crate::text;

const HIP: &str = "libamdhip64.so.";

#[derive(Clone, Debug, Serialize)]
pub struct Rocm {
    pub version: Option<Version>,
    #[serde(rename = "path")]
    pub prefix: PathBuf,
    /// The folder of its libraries.
    pub lib: PathBuf,
    /// Such as `libamdhip64.so.7`. Only a build that needs this soname can use its HIP.
    pub hip_soname: Option<String>,
}

/// Those named by the environment and `/opt/rocm` come first, then the newest, then the distribution's.
pub fn find(root: &Sysroot) -> Vec<Rocm> {
    let named = ["ROCM_PATH", "HIP_PATH"].iter().filter_map(std::env::var_os).map(PathBuf::from);
    let named = named
        .filter(|path| path.is_absolute())
        .map(|path| Some(root.locate(&path)).filter(|at| at.exists()).unwrap_or(path));
    let found =
        ROCM.prefixes.iter().flat_map(|pattern| root.glob(pattern).into_iter().rev()).map(|path| root.locate(path));
    let own = named.chain(found).chain(wheels()).flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]);
    let mut installs: Vec<Rocm> = Vec::new();
    for lib in own.chain(ROCM.distro_folders.iter().map(|folder| root.locate(folder))) {
        if let Some(rocm) = lib.canonicalize().ok().and_then(|lib| inspect(&lib))
            && installs.iter().all(|known| known.lib != rocm.lib)
        {
            installs.push(rocm);
        }
    }
    installs
}

/// TheRock's wheels in the active virtual environment. Their `devel` tree links all the others together.
fn wheels() -> Vec<PathBuf> {
    let pythons = std::env::var_os("VIRTUAL_ENV").and_then(|venv| Path::new(&venv).join("lib").read_dir().ok());
    let packages = pythons.into_iter().flatten().flatten().map(|python| python.path().join("site-packages"));
    packages.flat_map(|site| [site.join("_rocm_sdk_devel"), site.join("_rocm_sdk_core")]).collect()
}

/// A version file proves nothing, so this looks for the libraries.
fn inspect(lib: &Path) -> Option<Rocm> {
    let names = lib.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let names: Vec<_> = names.filter(|name| name.starts_with(HIP) || name.starts_with("libhsa-runtime64.so")).collect();
    names.first()?;
    let hip = names.iter().filter_map(|name| name.strip_prefix(HIP)).map(text::numbers).max().unwrap_or_default();
    let parent = lib.parent()?;
    let prefix = if parent.ends_with("lib") { parent.parent()? } else { parent };
    let stated = std::fs::read(prefix.join(".info/version")).map(|bytes| text::numbers(&text::decode(&bytes)));
    let version = match (stated.as_deref(), &hip[..]) {
        (Ok([major, minor, rest @ ..]), _) => Some(Version::new(*major, *minor, rest.first().copied().unwrap_or(0))),
        // HIP's third number is not ROCm's patch level.
        (_, [major, minor, ..]) => Some(Version::new(*major, *minor, 0)),
        _ => None,
    };
    Some(Rocm {
        version,
        prefix: prefix.into(),
        lib: lib.into(),
        hip_soname: hip.first().map(|major| format!("{HIP}{major}")),
    })
}
