//! Finds `llama-server`, its libraries, its backends and its sibling tools in the usual layouts.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::elf::head;
use crate::elf::loader::{Loader, Search};
use crate::error::{Cause, Error, Problem, Result};
use crate::folder::names;
use crate::gfx::Backend;
use crate::llama::SERVER;
use crate::text;

const DEEPEST: usize = 4;
const MOST_ENTRIES: usize = 200_000;

#[derive(Clone)]
pub struct Layout {
    /// The smallest folder that holds the whole build.
    pub root: PathBuf,
    pub server: PathBuf,
    /// The folders of its own libraries.
    pub libraries: Vec<PathBuf>,
    /// The ggml backends that may be opened at run time.
    pub plugins: Vec<PathBuf>,
    pub tools: Vec<String>,
    /// The GPU backends that it has, best first.
    pub backends: Vec<Backend>,
}

impl Layout {
    /// `path` is a folder with a build somewhere in it, or the server itself.
    pub fn find(path: &Path) -> Result<Self> {
        let path = fs_err::canonicalize(path)?;
        let missing = || Error::failed(Cause::BAD_ARCHIVE, Problem::NoServerIn { place: path.display().to_string() });
        let server = if path.is_dir() { search(&path).ok_or_else(missing)? } else { path.clone() };
        let server = fs_err::canonicalize(&server).ok().filter(|real| real.ends_with(SERVER)).unwrap_or(server);
        let bin = server.parent().ok_or_else(missing)?.to_owned();
        let prefix = bin.parent().unwrap_or(&bin);
        let holds_ggml = |folder: &PathBuf| {
            names(folder).iter().any(|name| name.starts_with("libggml") || name.starts_with("libllama"))
        };
        let triple = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let beside = ["lib", "lib64", &triple, &format!("{triple}/llama")].map(|name| prefix.join(name));
        let beside: Vec<_> = beside.into_iter().filter(|folder| bin.ends_with("bin") && holds_ggml(folder)).collect();
        let spans_prefix = !beside.is_empty()
            || (bin.ends_with("bin")
                && (prefix.join(".kpack").exists() || prefix.join("lib").is_dir() && !holds_ggml(&bin)));

        let backend_folders = beside.iter().flat_map(|lib| {
            let ggml = lib.join("ggml");
            names(&ggml).into_iter().map(|name| ggml.join(name)).chain([ggml.clone()]).collect::<Vec<_>>()
        });
        let is_plugin =
            |name: &String| name.starts_with("libggml-") && name.ends_with(".so") && !name.starts_with("libggml-base");
        let plugins = (std::iter::once(bin.clone()).chain(backend_folders))
            .flat_map(|folder| names(&folder).into_iter().filter(is_plugin).map(move |name| folder.join(name)))
            .collect();
        // A prefix may be shared with other programs, as a conda environment is.
        let is_shared = prefix.join("conda-meta").exists() || prefix.join("sbin").exists();
        let is_tool = |name: &String| (!is_shared || is_llama_tool(name)) && is_program(&bin, name);
        let mut layout = Self {
            root: if spans_prefix { prefix.into() } else { bin.clone() },
            tools: names(&bin).into_iter().filter(is_tool).collect(),
            libraries: std::iter::once(bin.clone()).chain(beside).collect(),
            plugins,
            backends: Vec::new(),
            server,
        };
        layout.backends = layout.gpu_backends();
        Ok(layout)
    }

    /// As `find`, but with paths kept relative to `root`, all of which belongs to the build.
    pub fn inside(root: &Path) -> Result<Self> {
        let (root, mut layout) = (fs_err::canonicalize(root)?, Self::find(root)?);
        layout.libraries.retain(|folder| folder.starts_with(&root));
        Ok(Self { root, ..layout })
    }

    /// As `inside`, for what came out of the archive or folder called `name`.
    pub fn unpacked(root: &Path, name: &str) -> Result<Self> {
        Self::inside(root).map_err(|error| match *error.problem {
            Problem::NoServerIn { .. } => error.map_problem(|_| Problem::NoServerIn { place: name.into() }),
            _ => error,
        })
    }

    pub fn bin(&self) -> &Path {
        self.server.parent().unwrap_or(&self.root)
    }

    /// Relative to the root if it is inside, else unchanged.
    pub fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap_or(path).into()
    }

    pub fn owns(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
            && path
                .parent()
                .and_then(|folder| folder.canonicalize().ok())
                .is_some_and(|folder| folder.starts_with(&self.root))
    }

    /// Believes the binaries, not the names of folders or archives.
    fn gpu_backends(&self) -> Vec<Backend> {
        let closure =
            Loader::default().load(&self.server, &Search { library_path: self.libraries.clone(), preload: vec![] });
        let objects = closure.as_ref().map_or(&[][..], |closure| &closure.objects);
        let mut libraries: Vec<_> = objects
            .iter()
            .flat_map(|loaded| loaded.object.needed.iter().cloned().chain([loaded.file_name()]))
            .collect();
        libraries.extend(self.plugins.iter().map(|plugin| file_name(plugin)));
        if closure.as_ref().is_ok_and(|closure| !closure.misses.is_empty()) || closure.is_err() {
            libraries.extend(
                self.libraries.iter().flat_map(|folder| names(folder)).filter(|name| name.starts_with("libggml-")),
            );
        }
        let has = |stems: [&str; 2]| libraries.iter().any(|name| stems.iter().any(|stem| name.starts_with(stem)));
        let has_device_code = objects.iter().any(|loaded| loaded.object.fatbin.is_some());
        let found = [
            (Backend::Rocm, has_device_code || has(["libggml-hip", "libamdhip64"])),
            (Backend::Vulkan, has(["libggml-vulkan", "libvulkan"])),
        ];
        found.into_iter().filter_map(|(backend, is_there)| is_there.then_some(backend)).collect()
    }
}

pub fn is_llama_tool(name: &str) -> bool {
    name.starts_with("llama") || name.starts_with("ggml-") || name == "rpc-server"
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The shallowest server below `top`, and among equals the one under `build`.
fn search(top: &Path) -> Option<PathBuf> {
    let walk = WalkDir::new(top).max_depth(DEEPEST + 1).follow_links(true).sort_by_file_name().into_iter();
    let visible =
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let servers =
        visible.flatten().take(MOST_ENTRIES).filter(|entry| entry.file_name() == SERVER && entry.file_type().is_file());
    let nearest = || servers.min_by_key(|server| (server.depth(), !server.path().ends_with("build/bin/llama-server")));
    // Most builds have it at the top, where nothing needs walking.
    Some(top.join(SERVER)).filter(|server| server.is_file()).or_else(|| nearest().map(DirEntry::into_path))
}

fn is_program(folder: &Path, name: &str) -> bool {
    let path = folder.join(name);
    let is_library = name.contains(".so") || [".hsaco", ".co", ".o"].iter().any(|extension| name.ends_with(extension));
    !is_library
        && text::is_plain_name(name)
        && !name.starts_with("gfxup")
        && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0)
        && (head(&path) == *b"\x7fELF" || is_llama_tool(name) && head(&path).starts_with(b"#!"))
}
