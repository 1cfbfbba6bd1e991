//! Every ROCm installed on the host.

use std::path::{Path, PathBuf};

use semver::Version;
use walkdir::{DirEntry, WalkDir};

use super::Sysroot;
use crate::folder::names;
use crate::manifests::rocm::ROCM;
use crate::text;

/// How the folders of AMD's wheels start.
const WHEEL: &str = "_rocm_sdk_";
const HIP: &str = "libamdhip64.so.";

#[derive(Clone, Debug)]
pub struct Rocm {
    pub version: Option<Version>,

    pub prefix: PathBuf,
    /// The folder of its HIP runtime.
    pub lib: PathBuf,
    /// Further folders of its libraries, as wheels have.
    pub beside: Vec<PathBuf>,
    /// Such as `libamdhip64.so.7`. Only a build that needs this soname can use its HIP.
    pub hip_soname: Option<String>,
}

impl Rocm {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.lib).chain(&self.beside)
    }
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
        if let Some(rocm) = lib.canonicalize().ok().and_then(|lib| inspect(&lib, root))
            && installs.iter().all(|known| known.lib != rocm.lib)
        {
            installs.push(rocm);
        }
    }
    installs
}

/// TheRock's wheels in the active Python environment, or the user's own. Their `devel` tree links all the others together.
fn wheels() -> Vec<PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(std::env::var_os).map(PathBuf::from);
    let libs = active.chain(std::env::home_dir().map(|home| home.join(".local"))).map(|prefix| prefix.join("lib"));
    let pythons = libs.flat_map(|lib| below(&lib, "python"));
    pythons
        .flat_map(|python| ["devel", "core"].map(|part| python.join(format!("site-packages/{WHEEL}{part}"))))
        .collect()
}

/// The runtimes that gfxup has unpacked in `folder`, newest first. Nobody has shown us inside the real wheels, so their
/// folders are known by what they hold.
pub fn managed(folder: &Path) -> Vec<Rocm> {
    let inspect = |name: String| {
        let version = name.parse().ok()?;
        let prefix = folder.join(name).join("files");
        let is_code_folder =
            |entry: &DirEntry| ROCM.kernel_folders.iter().any(|name| entry.file_name() == name.as_str());
        let walk = WalkDir::new(&prefix).max_depth(4).sort_by_file_name().into_iter();
        let folders = walk.filter_entry(|entry| entry.file_type().is_dir() && !is_code_folder(entry)).flatten();
        let holds = |folder: &Path, stem: &str| !below(folder, stem).is_empty();
        let is_of_libraries =
            |folder: &PathBuf| [HIP, "libhipblas.so", "librocblas.so"].iter().any(|stem| holds(folder, stem));
        let mut beside: Vec<_> = folders.map(DirEntry::into_path).filter(is_of_libraries).collect();
        let lib = beside.remove(beside.iter().position(|folder| holds(folder, HIP))?);
        let hip_soname = names(&lib).into_iter().find(|name| name.starts_with(HIP));
        Some(Rocm { version: Some(version), prefix, lib, beside, hip_soname })
    };
    let mut found: Vec<_> = names(folder).into_iter().filter_map(inspect).collect();
    found.sort_by(|a, b| b.version.cmp(&a.version));
    found
}

fn below(folder: &Path, start: &str) -> Vec<PathBuf> {
    names(folder).into_iter().filter(|name| name.starts_with(start)).map(|name| folder.join(name)).collect()
}

/// The version in `dpkg`'s own list, as a distribution's ROCm has no version file.
fn packaged_version(root: &Sysroot) -> Option<Vec<u64>> {
    let list = root.read("/var/lib/dpkg/status")?;
    let entries = list.split("\n\n").filter(|entry| entry.starts_with("Package: libamdhip64-"));
    let installed = entries.filter(|entry| entry.contains(" ok installed"));
    let versions = installed.filter_map(|entry| entry.lines().find_map(|line| line.strip_prefix("Version: ")));
    versions.map(|version| text::numbers(version.rsplit(':').next().unwrap_or(version))).max()
}

/// A version file proves nothing, so this looks for the libraries.
fn inspect(lib: &Path, root: &Sysroot) -> Option<Rocm> {
    let names = lib.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let names: Vec<_> = names.filter(|name| name.starts_with(HIP) || name.starts_with("libhsa-runtime64.so")).collect();
    names.first()?;
    let hip = names.iter().filter_map(|name| name.strip_prefix(HIP)).map(text::numbers).max().unwrap_or_default();
    let parent = lib.parent()?;
    let prefix = if parent.ends_with("lib") { parent.parent()? } else { parent };
    let site = prefix.parent().filter(|_| prefix.ends_with(format!("{WHEEL}core")));
    let in_file = std::fs::read(prefix.join(".info/version")).ok().map(|bytes| text::numbers(&text::decode(&bytes)));
    let in_wheel = || Some(text::numbers(below(site?, "rocm_sdk_core-").pop()?.file_name()?.to_str()?));
    let is_this_hip = |version: &Vec<u64>| version.get(..2) == hip.get(..2) || hip.len() < 2;
    let in_package = || packaged_version(prefix.ends_with("usr").then_some(root)?).filter(is_this_hip);
    let beside = site.iter().flat_map(|site| below(site, &format!("{WHEEL}libraries"))).map(|part| part.join("lib"));
    let version = match (in_wheel().or(in_file).or_else(in_package).as_deref(), &hip[..]) {
        (Some([major, minor, rest @ ..]), _) => Some(Version::new(*major, *minor, rest.first().copied().unwrap_or(0))),
        // HIP's third number is not ROCm's patch level.
        (_, [major, minor, ..]) => Some(Version::new(*major, *minor, 0)),
        _ => None,
    };
    Some(Rocm {
        version,
        prefix: prefix.into(),
        lib: lib.into(),
        beside: beside.filter(|lib| lib.is_dir()).collect(),
        hip_soname: hip.first().map(|major| format!("{HIP}{major}")),
    })
}
