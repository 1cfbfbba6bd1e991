//! Device code that lives in `.kpack` files: where the runtime looks for it, and the layout in which it is found.

use std::io;
use std::path::{Path, PathBuf};

use super::layout::{Layout, file_name};
use crate::archive::{Content, Inventory};
use crate::environment::{Inherited, KPACK_FILES, KPACK_FIRST, names_target};
use crate::folder::names;
use crate::gfx::Gfx;
use crate::manifests::targets;

const FOLDER: &str = ".kpack";
const NEST: &str = "bin";

/// Every file in which a library in `folder`, with these paths of its `own`, would find the code for `gfx`.
pub(super) fn places(folder: &Path, own: &[String], gfx: Gfx, user: &Inherited) -> Vec<PathBuf> {
    let generic = targets::by_gfx(gfx).and_then(|target| target.generic.clone());
    let spellings: Vec<_> =
        ["", ":xnack-", "-xnack-"].iter().map(|feature| format!("{gfx}{feature}")).chain(generic).collect();
    let own = own.iter().flat_map(|path| spellings.iter().map(|target| folder.join(path.replace("@GFXARCH@", target))));
    // Only a file's own table says for certain what it holds, so any name will do that is not another target's.
    let may_serve = |file: &PathBuf| {
        let name = file_name(file);
        !name.contains("gfx") || name.contains("generic") || names_target(&name, gfx)
    };
    match &listed(KPACK_FILES, user)[..] {
        [] => own.chain(listed(KPACK_FIRST, user).into_iter().filter(may_serve)).collect(),
        named => named.iter().filter(|file| may_serve(file)).cloned().collect(),
    }
}

/// The variables name files as they are: no folders and no patterns. Empty is the same as unset.
pub(super) fn listed(variable: &str, user: &Inherited) -> Vec<PathBuf> {
    user.get(variable).unwrap_or_default().split(':').filter(|entry| !entry.is_empty()).map(PathBuf::from).collect()
}

/// Whether `.kpack` lies beside the libraries, which look for it one folder up.
pub fn is_flat(layout: &Layout) -> bool {
    layout.bin().join(FOLDER).is_dir() && !layout.bin().join("..").join(FOLDER).exists()
}

/// Lays a flat bundle out so that its libraries find their code, and keeps `inventory` in step. No file is changed.
pub fn arrange(layout: Layout, inventory: &mut Inventory) -> crate::error::Result<Layout> {
    let root = &layout.root;
    let mut bin = layout.relative(layout.bin());
    let is_top = bin.as_os_str().is_empty();
    if !layout.bin().join(FOLDER).is_dir() || (!is_top && !is_flat(&layout)) {
        return Ok(layout);
    }
    if is_top {
        nest(root)?;
        bin = NEST.into();
        inventory.0 = std::mem::take(&mut inventory.0).into_iter().map(|(name, file)| (bin.join(name), file)).collect();
    }
    let link = bin.with_file_name(FOLDER);
    let target = Path::new(&file_name(&bin)).join(FOLDER);
    fs_err::os::unix::fs::symlink(&target, root.join(&link))?;
    inventory.0.insert(link, Content::Link { target });
    Layout::inside(root)
}

fn nest(root: &Path) -> io::Result<()> {
    let entries = names(root);
    let inner = root.join(".gfxup-nest");
    fs_err::create_dir(&inner)?;
    entries.iter().try_for_each(|name| fs_err::rename(root.join(name), inner.join(name)))?;
    fs_err::rename(inner, root.join(NEST))
}
