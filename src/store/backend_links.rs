//! Links beside the launchers to a Vulkan build's libraries. Unsloth Studio tells the backend by them, and loads them
//! to list the devices.

use std::path::Path;

use super::{CURRENT, Store, atomic};
use crate::domain::build::Record;
use crate::error::Result;
use crate::gfx::Backend;

const LIBRARIES: [&str; 2] = ["libggml-base.so", "libggml-vulkan.so"];

impl Store {
    /// They lead through `current`, so none that is left over from a killed run can name another build's library.
    pub(super) fn link_backend(&self, active: &Record) -> Result<()> {
        if active.plan.backend != Backend::Vulkan {
            self.unlink_backend();
            return Ok(());
        }
        let files = self.inventory(&active.build.id)?.map(|files| files.0).unwrap_or_default();
        for name in LIBRARIES {
            let is_it = |path: &&std::path::PathBuf| {
                path.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(name.as_bytes()))
            };
            let Some(target) =
                files.keys().find(is_it).map(|path| Path::new("..").join(CURRENT).join("files").join(path))
            else {
                continue;
            };
            let link = self.launchers().join(name);
            let is_free = link.symlink_metadata().is_err() || is_ours(&link);
            if is_free && link.read_link().ok().as_ref() != Some(&target) {
                atomic::symlink(&target, &link)?;
            }
        }
        Ok(())
    }

    pub(super) fn unlink_backend(&self) {
        let links = LIBRARIES.iter().map(|name| self.launchers().join(name));
        links.filter(|link| is_ours(link)).for_each(|link| crate::folder::delete(&link));
    }
}

fn is_ours(link: &Path) -> bool {
    link.read_link().is_ok_and(|target| target.starts_with(Path::new("..").join(CURRENT)))
}
