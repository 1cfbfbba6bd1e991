//! No container of gfxup's outlives the gfxup that started it.
//!
//! Killing an engine's client leaves its container running. So gfxup locks a folder that it shares with the container,
//! and the copy of gfxup in the container ends as soon as that lock is free. The kernel frees it even after SIGKILL.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::Client;
use super::inspect::LABEL;
use crate::error::Result;
use crate::process::{self, Scratch};

/// Where the shared folder is in the container.
pub const SHARED_FOLDER: &str = "/.gfxup/shared";

pub(super) struct Lifeline {
    _lock: File,
    scratch: Scratch,
}

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        let scratch = Scratch::new()?;
        let folder = scratch.path().join("shared");
        fs_err::create_dir(&folder)?;
        // The container may run as any user. The private folder above keeps this machine's other users out.
        fs_err::set_permissions(&folder, PermissionsExt::from_mode(0o777))?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { _lock: lock, scratch })
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("shared")
    }

    /// The file appears whole, and is written where the container cannot lay a link in its way.
    pub fn share(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        let draft = self.scratch.path().join(name);
        fs_err::write(&draft, rmp_serde::to_vec_named(content).map_err(io::Error::other)?)?;
        fs_err::set_permissions(&draft, PermissionsExt::from_mode(0o644))?;
        fs_err::rename(draft, self.folder().join(name))
    }
}

/// Reads a file that the gfxup outside has shared, and deletes it.
pub fn read_shared<T: DeserializeOwned>(name: &str) -> io::Result<T> {
    let path = Path::new(SHARED_FOLDER).join(name);
    let bytes = fs_err::read(&path)?;
    fs_err::remove_file(&path)?;
    rmp_serde::from_slice(&bytes).map_err(io::Error::other)
}

/// Makes the first process of a container end with the gfxup outside. The kernel then ends the container's others.
pub fn end_with_host() -> io::Result<()> {
    let folder = File::open(SHARED_FOLDER)?;
    process::detach(move || {
        while folder.lock_shared().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        std::process::exit(128 + libc::SIGKILL);
    })
}

impl Client {
    /// Removes the containers of a gfxup that was killed together with the engine's own helpers, as systemd does it.
    pub fn remove_abandoned_containers(&self) -> Result<()> {
        for container in self.containers(&["--all", "--filter", &format!("label={LABEL}")])? {
            if container.label(LABEL).is_some_and(|folder| is_abandoned(folder.as_ref())) {
                container.remove()?;
            }
        }
        Ok(())
    }
}

/// A folder that this user may not open belongs to another user's gfxup.
fn is_abandoned(shared: &Path) -> bool {
    match File::open(shared) {
        Ok(folder) => folder.try_lock_shared().is_ok(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}
