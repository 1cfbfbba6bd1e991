//! Temporary folders that even a killed gfxup does not leave behind for long.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use super::interrupt::leftovers;

pub const PREFIX: &str = "gfxup-scratch-";

/// A private folder, locked while in use. Making one sweeps the unlocked ones beside it.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// For small files that are not run.
    pub fn new() -> io::Result<Self> {
        let mut failure = io::Error::from(io::ErrorKind::NotFound);
        for place in places() {
            match Self::inside(&place) {
                Ok(scratch) => return Ok(scratch),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// For a whole build: somewhere that programs can run from, with `room` bytes free if any place has that.
    pub fn for_programs(room: u64) -> io::Result<Self> {
        let has_room = |place: &Path| rustix::fs::statvfs(place).is_ok_and(|fs| fs.f_bavail * fs.f_frsize >= room);
        let mut fitting = places().filter(|place| !is_noexec(place) && has_room(place));
        fitting.find_map(|place| Self::inside(&place).ok()).map_or_else(Self::new, Ok)
    }

    pub fn inside(parent: &Path) -> io::Result<Self> {
        sweep(parent);
        let private = PermissionsExt::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?.keep();
        let lock = File::open(&path)?;
        // Where folders cannot be locked, `sweep` cannot lock them either and leaves them alone.
        let _ = lock.lock();
        leftovers().folders.insert(path.clone());
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        leftovers().folders.remove(&self.path);
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

pub fn is_noexec(path: &Path) -> bool {
    let mount = path.ancestors().find_map(|existing| rustix::fs::statvfs(existing).ok());
    mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

fn places() -> impl Iterator<Item = PathBuf> {
    let places = [Some(std::env::temp_dir()), Some("/var/tmp".into()), std::env::home_dir(), Some("/dev/shm".into())];
    places.into_iter().flatten().filter_map(|place| place.canonicalize().ok())
}

fn sweep(parent: &Path) {
    for entry in std::fs::read_dir(parent).into_iter().flatten().flatten() {
        // A folder made a moment ago may not be locked yet.
        let is_stale = |found: std::fs::Metadata| {
            let age = found.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && age.as_secs() >= 5
        };
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(is_stale)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
