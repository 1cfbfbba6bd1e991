//! Compiles llama.cpp with CMake for exactly this host.

mod git;
mod job;
mod toolchain;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use git::checkout;
pub use toolchain::Toolchain;

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Backend;
use crate::host::{self, Host};
use crate::process::without_secrets;
use crate::progress::Progress;
use crate::text;

/// Settings that old and new trees both accept; CMake only warns about those a tree does not know.
const SETTINGS: [&str; 17] = [
    "CMAKE_BUILD_TYPE=Release",
    "BUILD_SHARED_LIBS=ON",
    "CMAKE_INSTALL_RPATH=$ORIGIN",
    "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "GGML_NATIVE=ON",
    "GGML_RPC=ON",
    "LLAMA_BUILD_TOOLS=ON",
    "LLAMA_BUILD_SERVER=ON",
    "LLAMA_BUILD_TESTS=OFF",
    "LLAMA_BUILD_EXAMPLES=OFF",
    // Each of the rest would download something while building, or needs a library only to download with.
    "LLAMA_BUILD_UI=OFF",
    "LLAMA_BUILD_WEBUI=OFF",
    "LLAMA_USE_PREBUILT_UI=OFF",
    "LLAMA_BUILD_BORINGSSL=OFF",
    "LLAMA_CONNECT=OFF",
    "LLAMA_CURL=OFF",
    "FETCHCONTENT_FULLY_DISCONNECTED=ON",
];

/// Each release is unpacked afresh into a folder of its own, which would otherwise make ccache miss on every file.
const CACHING: [(&str, &str); 3] = [
    ("CCACHE_NOHASHDIR", "1"),
    ("CCACHE_COMPILERCHECK", "content"),
    ("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime"),
];

pub struct Recipe<'a> {
    pub toolchain: &'a Toolchain,
    pub extra_flags: &'a [String],
    pub jobs: usize,
    pub log: &'a Path,
}

impl Recipe<'_> {
    /// Builds `tree` in `folder`, carrying on from what is there, and returns the folder of the programs.
    pub fn build(&self, tree: &Path, folder: &Path, progress: &dyn Progress) -> Result<PathBuf> {
        let tree = find_tree(tree)?;
        let mut log = fs_err::File::create(self.log)?;
        let mut configure = self.cmake(&tree, folder);
        configure.arg("-S").arg(&tree).arg("-B").arg(folder);
        // A build folder cannot change its generator.
        if which::which("ninja").is_ok() && !folder.join("CMakeCache.txt").exists() {
            configure.args(["-G", "Ninja"]);
        }
        configure.args(self.settings().iter().map(|setting| format!("-D{setting}"))).args(self.extra_flags);
        job::run("configuring", &mut configure, &mut log, progress)?;
        if fs_err::read(self.log).is_ok_and(|log| text::decode(&log).contains("HTTPS support disabled")) {
            progress.warn("OpenSSL's development files are missing, so this build will not download models with `-hf`");
        }
        let mut compile = self.cmake(&tree, folder);
        compile.arg("--build").arg(folder).args(["--parallel", &self.jobs.to_string()]);
        job::run("compiling", &mut compile, &mut log, progress)?;
        let bin = folder.join("bin");
        Ok(if bin.is_dir() { bin } else { folder.into() })
    }

    fn settings(&self) -> Vec<String> {
        let mut settings: Vec<String> = SETTINGS.map(Into::into).into();
        match self.toolchain.backend {
            Backend::Rocm => {
                let targets = text::join(&self.toolchain.targets, ";");
                settings.extend([
                    "GGML_HIP=ON".into(),
                    format!("GPU_TARGETS={targets}"),
                    format!("AMDGPU_TARGETS={targets}"),
                ]);
            }
            Backend::Vulkan => settings.push("GGML_VULKAN=ON".into()),
            Backend::Cpu => {}
        }
        settings.extend(
            self.toolchain.hip.iter().filter_map(|hip| Some(format!("CMAKE_HIP_FLAGS={}", hip.flag.as_ref()?))),
        );
        settings.extend(self.toolchain.hip.iter().map(|hip| format!("CMAKE_PREFIX_PATH={}", hip.prefix.display())));
        if which::which("ccache").is_ok() {
            settings.extend(["C", "CXX", "HIP"].map(|language| format!("CMAKE_{language}_COMPILER_LAUNCHER=ccache")));
            settings.push("GGML_CCACHE=OFF".into());
        }
        settings
    }

    fn cmake(&self, tree: &Path, folder: &Path) -> Command {
        let mut command = without_secrets("cmake");
        // The first would turn native CPU kernels off. The second keeps a repository that happens to lie above the
        // tree from lending it a build number and commit.
        command.env_remove("SOURCE_DATE_EPOCH").env("GIT_CEILING_DIRECTORIES", tree.parent().unwrap_or(tree));
        command.env_remove("NINJA_STATUS").env("LC_ALL", "C");
        let base = [("CCACHE_BASEDIR", folder.parent().unwrap_or(folder).as_os_str())];
        let caching = CACHING.iter().map(|(name, value)| (*name, value.as_ref())).chain(base);
        command.envs(caching.filter(|(name, _)| std::env::var_os(name).is_none()));
        if let Some(hip) = &self.toolchain.hip {
            hip.announce_to(&mut command);
            // CMake refuses the hipcc wrapper, and finds the compiler behind it by itself.
            if !hip.compiler.ends_with("hipcc") {
                command.env("HIPCXX", &hip.compiler);
            }
        }
        command
    }
}

/// As many as both the cores and the memory can carry.
pub fn default_jobs(host: &Host, backend: Backend) -> usize {
    let per_job: u64 = if backend == Backend::Cpu { 1 << 30 } else { 2 << 30 };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    host::memory_available(&host.root).map_or(cores, |bytes| cores.min((bytes / per_job) as usize)).max(1)
}

/// `folder`, or the one top folder that an archive put in it.
pub fn find_tree(folder: &Path) -> Result<PathBuf> {
    let below = fs_err::read_dir(folder)?.flatten().map(|entry| entry.path());
    std::iter::once(folder.into()).chain(below).find(|tree: &PathBuf| tree.join("CMakeLists.txt").is_file()).ok_or_else(
        || {
            Error::failed(Cause::BAD_ARCHIVE, Problem::NotASourceTree { folder: folder.into() })
                .hint(Hint::NameTopFolder)
        },
    )
}
