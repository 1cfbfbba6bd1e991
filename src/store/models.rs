//! Keeps a service on the files that were tried. It gets a model cache of its own, which holds only links into the real
//! one, so that no later download can change what its `-hf` stands for.

use std::path::{Path, PathBuf};

use super::{MODELS, Store};
use crate::digest::Key;
use crate::error::Result;
use crate::folder::{delete, delete_where};
use crate::systemd::Unit;

/// One revision of a repository, as far as it has been downloaded.
pub struct Revision {
    /// The repository's folder in a cache.
    pub folder: PathBuf,
    pub commit: String,
    /// Each file's path in the repository, and where it really is.
    pub files: Vec<(String, PathBuf)>,
}

impl Store {
    /// Returns the folder to give llama.cpp as its cache.
    pub fn pin_models(&self, unit: &Unit, revisions: &[Revision]) -> Result<PathBuf> {
        let targets = revisions.iter().flat_map(|revision| &revision.files).map(|(_, target)| target.display());
        let key = Key::default().with_all(revisions.iter().map(|revision| &revision.commit)).with_all(targets);
        let cache = self.models_of(unit).join(key.finish().short());
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(self.umask()));
        for Revision { folder, commit, files } in revisions {
            let own = cache.join(folder);
            for (path, target) in files {
                let link = own.join("snapshots").join(commit).join(path);
                fs_err::create_dir_all(link.parent().unwrap_or(&own))?;
                super::atomic::symlink(target, &link)?;
            }
            fs_err::create_dir_all(own.join("refs"))?;
            super::atomic::write(&own.join("refs/main"), commit.as_bytes(), self.mode(0o644))?;
        }
        Ok(cache)
    }

    /// Whether `cache` is one that `pin_models` made.
    pub fn is_pinned(&self, cache: &Path) -> bool {
        cache.starts_with(self.home.join(MODELS))
    }

    /// Deletes the unit's links, but for those in `in_use`. The models themselves stay.
    pub fn unpin_models(&self, unit: &Unit, in_use: Option<&Path>) {
        let folder = self.models_of(unit);
        match in_use.filter(|cache| cache.starts_with(&folder)) {
            Some(cache) => delete_where(&folder, |name| folder.join(name) != cache),
            None => delete(&folder),
        }
        let _ = std::fs::remove_dir(self.home.join(MODELS));
    }

    fn models_of(&self, unit: &Unit) -> PathBuf {
        self.home.join(MODELS).join(unit.as_str())
    }
}
