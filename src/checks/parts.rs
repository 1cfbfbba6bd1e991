//! Which files of a folder are the build, as opposed to whatever else people keep beside one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::layout::{Layout, file_name, is_llama_tool};
use super::provenance;
use crate::elf::head;
use crate::elf::loader::{Loader, Search};
use crate::elf::object::Object;
use crate::manifests::rocm::{ROCM, is_rocm_library};

/// What the tools read from a prefix, by its path there.
const PREFIX_DATA: [&str; 4] = ["ssl/cacert.pem", "share/libdrm/amdgpu.ids", "share/vulkan", "conda-meta"];

pub struct Parts<'a> {
    layout: &'a Layout,
    /// The folders that its libraries lie in. Any of their libraries may be opened by name at run time.
    library_folders: HashSet<PathBuf>,
    /// The real files that it is seen to load.
    loaded: HashSet<PathBuf>,
    /// A script may start or load anything, so all programs and libraries count.
    is_wrapped: bool,
}

impl<'a> Parts<'a> {
    pub fn of(layout: &'a Layout) -> Self {
        let loader = Loader::default();
        let search = Search { library_path: layout.libraries.clone(), preload: Vec::new() };
        let roots = layout
            .tools
            .iter()
            .map(|tool| layout.bin().join(tool))
            .filter(|tool| is_tool(tool))
            .chain(layout.plugins.clone());
        let closures = roots.filter_map(|root| loader.load(&root, &search).ok());
        let loaded: Vec<_> = closures.flat_map(|closure| closure.objects).map(|loaded| loaded.path).collect();
        let folders = loaded.iter().filter_map(|path| path.parent()?.canonicalize().ok());
        Self {
            library_folders: folders.chain(layout.libraries.clone()).collect(),
            loaded: loaded.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            is_wrapped: head(&layout.server).starts_with(b"#!"),
            layout,
        }
    }

    /// `inside` is the path of a file or folder, from the build's root.
    pub fn includes(&self, inside: &Path) -> bool {
        let path = self.layout.root.join(inside);
        let name = file_name(inside);
        let Ok(real) = path.canonicalize() else { return false };
        let is_kernel_folder =
            |part: &std::ffi::OsStr| ROCM.kernel_folders.iter().any(|folder| part == folder.as_str());
        if name.starts_with('.') && !is_kernel_folder(name.as_ref()) {
            return false;
        }
        let is_outside = path.is_symlink() && !real.starts_with(&self.layout.root);
        if inside.iter().any(is_kernel_folder) {
            // The folder may be a link to a system's, and so may each kernel in it.
            return !is_outside
                || is_kernel_folder(name.as_ref())
                || name.contains("gfx")
                || name.starts_with("Tensile")
                || name == "library";
        }
        if real.is_dir() {
            let leads_to = |folder: &PathBuf| folder.starts_with(&real);
            let is_data =
                PREFIX_DATA.iter().any(|data| inside.starts_with(data) || Path::new(data).starts_with(inside));
            return self.library_folders.iter().any(leads_to) && (!is_outside || self.layout.libraries.contains(&path))
                || (!is_outside && (is_data || self.is_wrapped));
        }
        let folder = path.parent().unwrap_or(&path);
        let is_elf = head(&real) == *b"\x7fELF";
        let is_library = is_elf
            && name.contains(".so")
            && (self.is_wrapped
                || self.library_folders.contains(folder)
                || self.layout.libraries.iter().any(|own| own == folder));
        let is_program = folder == self.layout.bin() && (is_tool(&path) || (is_elf && self.is_wrapped));
        match is_outside {
            true => is_program || (is_library && (self.loaded.contains(&real) || is_rocm_library(&name))),
            false => {
                let is_note = name == provenance::FILE
                    || name.starts_with("LICENSE")
                    || (name.contains("_icd") && name.ends_with(".json"));
                is_program
                    || is_library
                    || is_note
                    || self.loaded.contains(&real)
                    || PREFIX_DATA.iter().any(|data| inside.starts_with(data))
            }
        }
    }
}

/// One of llama.cpp's programs, by its name or by what it is linked with. A script with a suffix is the user's own.
fn is_tool(path: &Path) -> bool {
    let is_linked =
        |object: Object| object.needed.iter().any(|name| name.starts_with("libllama") || name.starts_with("libggml"));
    match (&head(path), is_llama_tool(&file_name(path))) {
        (b"\x7fELF", is_named) => is_named || Object::read(path).is_ok_and(is_linked),
        ([b'#', b'!', ..], is_named) => is_named && path.extension().is_none(),
        _ => false,
    }
}
