//! The parts of the store in which a candidate is fetched, unpacked and compiled. No kept build can be reached from here.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::digest::Sha256;
use crate::error::Result;
use crate::folder::{delete, delete_where};
use crate::process::{self, Scratch};
use crate::trial::runner::noexec;

pub struct Workspace {
    home: PathBuf,
}

/// A build being unpacked or proven, on the store's own file system. It is removed unless committed.
pub struct Staging(Scratch);

impl Staging {
    /// Returns the folder that becomes the build's folder in the store.
    pub fn build(&self) -> PathBuf {
        self.0.path().join("build")
    }

    pub fn files(&self) -> PathBuf {
        self.build().join("files")
    }
}

impl Workspace {
    /// The caller must hold the store's lock.
    pub fn new(home: PathBuf) -> Self {
        Self { home }
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn stage(&self) -> Result<Staging> {
        if process::is_noexec(&self.home) {
            return Err(noexec(&self.home));
        }
        let staging = Staging(Scratch::inside(&self.home.join("staging"))?);
        // A trial may run as a service's user, who can read whatever the store lets them.
        fs_err::set_permissions(staging.0.path(), PermissionsExt::from_mode(0o755))?;
        fs_err::create_dir_all(staging.files())?;
        Ok(staging)
    }

    pub fn downloads(&self) -> PathBuf {
        self.home.join("downloads")
    }

    /// Returns whether an archive has been downloaded, whole or in part.
    pub fn has_download(&self, archive: Sha256) -> bool {
        self.downloads().join(format!("{archive}.part")).exists()
    }

    pub fn build_log(&self) -> PathBuf {
        self.home.join("gfxup-build.log")
    }

    pub fn conda_cache(&self) -> PathBuf {
        self.home.join("gfxup-conda-cache")
    }

    /// Returns the folder in which a source build is made and resumed. Any other unfinished build is removed.
    pub fn build_folder(&self, identity: Sha256) -> Result<PathBuf> {
        self.clear_build_folders(Some(identity));
        let build_folder = self.home.join("source").join(identity.to_string());
        fs_err::create_dir_all(&build_folder)?;
        Ok(build_folder)
    }

    /// Removes partial and finished downloads, except those of `wanted`.
    pub fn clear_downloads(&self, wanted: &[Sha256]) {
        delete_where(&self.downloads(), |name| {
            let stem = name.strip_suffix(".part").or(name.strip_suffix(".journal"));
            stem.and_then(|stem| stem.parse().ok()).is_some_and(|hash| !wanted.contains(&hash))
        });
    }

    pub fn clear_build_folders(&self, wanted: Option<Sha256>) {
        delete_where(&self.home.join("source"), |name| name.parse::<Sha256>().is_ok_and(|hash| Some(hash) != wanted));
    }

    pub fn clear(&self) {
        self.clear_downloads(&[]);
        self.clear_build_folders(None);
        delete(&self.conda_cache());
    }
}
