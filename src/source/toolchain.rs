//! Checks in seconds what would otherwise fail half an hour into a build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use semver::Version;

use crate::environment::names_target;
use crate::error::Hint;
use crate::gfx::{Backend, Gfx};
use crate::host::{Host, packages};
use crate::manifests::rocm::ROCM;
use crate::manifests::targets;
use crate::process::{Deadline, Scratch, Supervised, output_of, without_secrets};
use crate::text;

const KERNEL: &str =
    "#include <hip/hip_runtime.h>\n#include <cmath>\n__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n";

#[derive(Debug)]
pub struct Toolchain {
    pub backend: Backend,
    /// The selected GPUs' targets, or the one that they can pose as if rocBLAS has kernels only for that.
    pub targets: Vec<Gfx>,
    pub hip: Option<Hip>,
}

#[derive(Debug)]
pub struct Hip {
    pub prefix: PathBuf,
    pub compiler: PathBuf,
    pub version: Option<Version>,
    /// What the compiler needs to find the C++ headers.
    pub flag: Option<String>,
}

/// What stands in the way of a build.
#[derive(Default)]
pub struct Lack {
    pub reasons: Vec<String>,
    /// The tool sets that packages could supply.
    pub missing: Vec<String>,
    /// Steps for what packages cannot.
    pub hints: Vec<Hint>,
}

impl Lack {
    fn of(tool_set: &str, reason: &str) -> Self {
        Self { reasons: vec![reason.into()], missing: vec![tool_set.into()], hints: Vec::new() }
    }

    fn unmendable(reason: String, hint: Hint) -> Self {
        Self { reasons: vec![reason], missing: Vec::new(), hints: vec![hint] }
    }
}

impl Toolchain {
    pub fn find(host: &Host, backend: Backend, targets: &[Gfx]) -> Result<Self, Lack> {
        let mut toolchain = Self { backend, targets: targets.into(), hip: None };
        let has = |variable, program: &str| {
            which::which(std::env::var_os(variable).unwrap_or(program.into())).is_ok() || which::which(program).is_ok()
        };
        let builds = has("CXX", "c++") && (which::which("ninja").is_ok() || which::which("make").is_ok());
        let mut lacks: Vec<_> = cmake(backend).err().into_iter().collect();
        lacks.extend((!builds).then(|| Lack::of(packages::COMPILER, "a C++ compiler or make is missing")));
        match backend {
            Backend::Rocm => lacks.extend(toolchain.find_hip(host, builds).err()),
            Backend::Vulkan if !has_vulkan_sdk() => {
                lacks.push(Lack::of(packages::VULKAN_SDK, "the Vulkan headers or glslc are missing"))
            }
            _ => {}
        }
        let all = lacks.into_iter().reduce(|a, b| Lack {
            reasons: [a.reasons, b.reasons].concat(),
            missing: [a.missing, b.missing].concat(),
            hints: [a.hints, b.hints].concat(),
        });
        all.map_or(Ok(toolchain), Err)
    }

    /// Takes the first ROCm that can build for the targets, or reports what is wrong with the first.
    fn find_hip(&mut self, host: &Host, can_compile: bool) -> Result<(), Lack> {
        let on_path = || {
            Some(PathBuf::from(output_of(without_secrets("hipconfig").arg("-R"))?.trim()))
                .filter(|prefix| prefix.is_absolute())
        };
        let beside_hipcc = || Some(which::which("hipcc").ok()?.parent()?.parent()?.to_owned());
        let known = host.rocm.iter().map(|rocm| (rocm.prefix.clone(), rocm.version.clone()));
        let mut first_lack = None;
        for (prefix, version) in known.chain(on_path().or_else(beside_hipcc).map(|prefix| (prefix, None))) {
            let Some(mut hip) = Hip::under(prefix, version) else { continue };
            match hip.check(host, &self.targets, can_compile) {
                Ok(targets) => {
                    (self.targets, self.hip) = (targets, Some(hip));
                    return Ok(());
                }
                Err(lack) => drop(first_lack.get_or_insert(lack)),
            }
        }
        Err(first_lack.unwrap_or_else(|| Lack::of(packages::HIP_SDK, "ROCm's HIP compiler is missing")))
    }
}

impl Hip {
    fn under(prefix: PathBuf, version: Option<Version>) -> Option<Self> {
        let hipconfig = |flag| {
            output_of(without_secrets(prefix.join("bin/hipconfig")).arg(flag)).map(|answer| answer.trim().to_owned())
        };
        let named = std::env::var_os("HIPCXX").map(PathBuf::from).into_iter();
        let told = hipconfig("-l")
            .into_iter()
            .flat_map(|folder| ["clang++", "clang"].map(|name| Path::new(&folder).join(name)));
        let usual = ROCM.compilers.iter().map(|compiler| prefix.join(compiler));
        let compiler =
            named.chain(usual).chain(told).chain([prefix.join("bin/hipcc")]).find(|compiler| compiler.is_file())?;
        let version = version.or_else(|| match text::numbers(&hipconfig("--version")?)[..] {
            [major, minor, ..] => Some(Version::new(major, minor, 0)),
            _ => None,
        });
        Some(Self { prefix, compiler, version, flag: None })
    }

    /// Makes a compiler or CMake take this ROCm and no other.
    pub(super) fn announce_to(&self, command: &mut Command) {
        command.env("HIP_PATH", &self.prefix);
        // A distribution's clang keeps its device library elsewhere, and stops looking there once this is set.
        if self.prefix.ends_with("usr") {
            command.env_remove("ROCM_PATH");
        } else {
            command.env("ROCM_PATH", &self.prefix);
        }
    }

    /// Returns the targets to build for.
    fn check(&mut self, host: &Host, wanted: &[Gfx], can_compile: bool) -> Result<Vec<Gfx>, Lack> {
        let floors = wanted.iter().filter_map(|gfx| targets::by_gfx(*gfx)?.min_rocm.as_ref());
        let floor = floors.fold(&ROCM.min_version, Ord::max);
        if let Some(version) = self.version.as_ref().filter(|version| *version < floor) {
            let reason = format!("ROCm {version} is too old to build for {}, which needs {floor}", text::list(wanted));
            return Err(Lack::unmendable(reason, Hint::UpgradeRocm(floor.clone())));
        }
        let marks = ["include/hipblas/hipblas.h", "include/hipblas.h", "lib/cmake/hipblas", "lib64/cmake/hipblas"];
        if !marks.iter().any(|mark| self.prefix.join(mark).exists()) {
            return Err(Lack::of(packages::HIP_SDK, "hipBLAS's development files are missing"));
        }
        let targets = self.targets_with_kernels(host, wanted)?;
        if can_compile {
            self.compile_test_kernel(&targets)?;
        }
        Ok(targets)
    }

    /// A build is no use on a GPU that this ROCm's rocBLAS has no kernels for, unless the GPU can pose as one it has.
    fn targets_with_kernels(&self, host: &Host, wanted: &[Gfx]) -> Result<Vec<Gfx>, Lack> {
        let below = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let libs = host.rocm.iter().filter(|rocm| rocm.prefix == self.prefix).map(|rocm| rocm.lib.join("rocblas"));
        let folders = libs.flat_map(below).flat_map(|folder| [folder.join("library"), folder]);
        let names: Vec<_> = folders
            .flat_map(below)
            .filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()))
            .filter(|name| name.contains("gfx"))
            .collect();
        let has = |gfx: &Gfx| names.is_empty() || names.iter().any(|name| names_target(name, *gfx));
        let is_here = |gfx: &&Gfx| host.topology.gpus.iter().any(|gpu| gpu.gfx == Some(**gfx));
        let Some(lacking) = wanted.iter().filter(is_here).find(|gfx| !has(gfx)) else { return Ok(wanted.into()) };
        targets::substitutes(wanted).into_iter().find(has).map(|substitute| vec![substitute]).ok_or_else(|| {
            let reason = format!("the rocBLAS in `{}` has no kernels for {lacking}", self.prefix.display());
            Lack::unmendable(reason, Hint::RocmFor(*lacking))
        })
    }

    fn compile_test_kernel(&mut self, targets: &[Gfx]) -> Result<(), Lack> {
        let compile = |flag: Option<&String>| -> std::io::Result<Option<String>> {
            let scratch = Scratch::new()?;
            fs_err::write(scratch.path().join("kernel.hip"), KERNEL)?;
            let mut command = without_secrets(&self.compiler);
            command
                .args(["-x", "hip", "-c", "kernel.hip", "-o", "kernel.o"])
                .args(targets.iter().map(|gfx| format!("--offload-arch={gfx}")));
            self.announce_to(command.args(flag).current_dir(scratch.path()));
            let output = Supervised::spawn_tree(&mut command)?.wait(Deadline::total(Duration::from_secs(300)));
            Ok((!output.ending.is_success())
                .then(|| super::job::first_error(&output.log()).unwrap_or(format!("it {}", output.ending))))
        };
        let Some(error) = compile(None).unwrap_or_else(|error| Some(error.to_string())) else { return Ok(()) };
        // ROCm's clang takes the newest GCC folder even if that has no C++ headers, as happens on Ubuntu 24.04.
        let with_headers = Path::new("/usr/include/c++").read_dir().into_iter().flatten().flatten();
        let gcc = with_headers.map(|version| {
            format!("/usr/lib/gcc/{}-linux-gnu/{}", std::env::consts::ARCH, version.file_name().display())
        });
        let flag = gcc.max_by_key(|folder| text::numbers(folder)).map(|folder| format!("--gcc-install-dir={folder}"));
        if flag.is_some() && matches!(compile(flag.as_ref()), Ok(None)) {
            self.flag = flag;
            return Ok(());
        }
        let reason =
            format!("`{}` cannot compile a test kernel for {}: {error}", self.compiler.display(), text::list(targets));
        Err(Lack::unmendable(reason, Hint::RepairRocm))
    }
}

fn cmake(backend: Backend) -> Result<(), Lack> {
    let answer = output_of(without_secrets("cmake").arg("--version"))
        .ok_or_else(|| Lack::of(packages::CMAKE, "CMake is missing"))?;
    let floor = if backend == Backend::Rocm { 21 } else { 19 };
    match text::numbers(&answer)[..] {
        [major, minor, ..] if (major, minor) < (3, floor) => {
            Err(Lack::unmendable(format!("CMake {major}.{minor} is older than 3.{floor}"), Hint::UpgradeCmake))
        }
        _ => Ok(()),
    }
}

fn has_vulkan_sdk() -> bool {
    let prefixes = [
        std::env::var_os("VULKAN_SDK").map(PathBuf::from),
        which::which("glslc").ok().and_then(|glslc| Some(glslc.parent()?.parent()?.into())),
    ];
    prefixes.iter().flatten().any(|prefix| {
        prefix.join("bin/glslc").exists()
            && ["/usr".as_ref(), prefix.as_path()].iter().any(|at| at.join("include/vulkan/vulkan.h").exists())
    })
}
