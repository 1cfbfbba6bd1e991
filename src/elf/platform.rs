//! What this machine's loader has built in: its folders, its cache and its glibc version.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::cache::Cache;
use super::object::{Machine, Object};
use crate::text::numbers;

const ARM: bool = cfg!(target_arch = "aarch64");
const TRIPLE: &str = if ARM { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };
const INTERPRETER: &str = if ARM { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };

static DETECTED: Mutex<Option<Arc<Platform>>> = Mutex::new(None);

pub fn platform() -> Arc<Platform> {
    Arc::clone(
        DETECTED.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| Arc::new(Platform::detect())),
    )
}

/// To be called once packages have been installed, which rewrites the cache.
pub fn reload() {
    DETECTED.lock().unwrap_or_else(PoisonError::into_inner).take();
}

pub struct Platform {
    pub cache: Cache,
    pub folders: Vec<PathBuf>,
    /// What `$LIB` stands for.
    pub lib: String,
    /// The `glibc-hwcaps` subfolders that this CPU allows, best first.
    pub hwcaps: Vec<&'static str>,
    /// Such as `2.36`; `None` on a host without glibc in the usual places.
    pub glibc: Option<String>,
    /// From `/etc/ld.so.preload`.
    pub preloads: Vec<String>,
}

impl Platform {
    fn detect() -> Self {
        let cache = Cache::parse(std::fs::read("/etc/ld.so.cache").unwrap_or_default());
        let multiarch = format!("lib/{TRIPLE}");
        let (lib, names) = if Path::new("/").join(&multiarch).join("libc.so.6").exists() {
            (multiarch.clone(), vec![multiarch, "lib".into()])
        } else if Path::new("/usr/lib64").symlink_metadata().is_ok_and(|found| found.is_dir()) {
            ("lib64".into(), vec!["lib64".into()])
        } else {
            ("lib".into(), vec!["lib".into()])
        };
        let folders: Vec<_> =
            names.iter().flat_map(|name| [Path::new("/").join(name), Path::new("/usr").join(name)]).collect();
        let beside_loader = Path::new(INTERPRETER).canonicalize().map(|loader| loader.with_file_name("libc.so.6"));
        let glibc = (beside_loader.into_iter().chain(cache.find("libc.so.6", &[])))
            .chain(folders.iter().map(|folder| folder.join("libc.so.6")))
            .find_map(|libc| glibc_version(&libc));
        let has_hwcaps = glibc.as_ref().is_some_and(|version| numbers(version) >= vec![2, 33]);
        let preloads = std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        let preloads = preloads.lines().filter_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
        Self {
            cache,
            folders,
            lib,
            hwcaps: if has_hwcaps { cpu_levels() } else { Vec::new() },
            glibc,
            preloads: preloads.map(str::to_owned).collect(),
        }
    }
}

/// The newest symbol version that a libc defines. A release that added no symbol reads as the one before, which is
/// also all that a binary built against it can need.
fn glibc_version(libc: &Path) -> Option<String> {
    let symbols = Object::read(libc).ok().filter(|object| object.machine == Machine::HOST)?.symbols?;
    let versions = symbols.defined_versions.iter().filter_map(|name| name.strip_prefix("GLIBC_"));
    versions.filter(|version| version.starts_with('2')).max_by_key(|version| numbers(version)).map(str::to_owned)
}

#[cfg(target_arch = "x86_64")]
fn cpu_levels() -> Vec<&'static str> {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let v2 = has!("cmpxchg16b", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2");
    let v3 = v2 && has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe");
    let v4 = v3 && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
    let levels = [(v4, "x86-64-v4"), (v3, "x86-64-v3"), (v2, "x86-64-v2")];
    levels.into_iter().filter_map(|(allowed, name)| allowed.then_some(name)).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn cpu_levels() -> Vec<&'static str> {
    Vec::new()
}
