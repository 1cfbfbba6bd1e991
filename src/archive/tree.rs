//! The entry policy: the only code that writes what an archive holds.
//!
//! Symbolic links are made last and never below one another, so no write can pass through one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fs_err::os::unix::fs::OpenOptionsExt;

use super::{Content, Error, FileHash, Inventory};
use crate::text;

pub const MOST_BYTES: u64 = 20 << 30;
pub const MOST_ENTRIES: usize = 50_000;
const LONGEST_PATH: usize = 1024;
/// Smaller files are left to the final flush, and smaller runs of zeros are written out.
const LARGE: u64 = 64 << 10;

pub struct Tree<'a> {
    root: &'a Path,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: usize,
    bytes: u64,
    folders: HashSet<PathBuf>,
    /// Files and links, from the moment that they are announced.
    leaves: HashSet<PathBuf>,
    contents: BTreeMap<PathBuf, Content>,
    first_copies: HashMap<Content, PathBuf>,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, state: Mutex::default() }
    }

    pub fn folder(&self, name: &Path) -> Result<(), Error> {
        let mut state = self.state();
        state.count(name, 0)?;
        self.make_folders(&mut state, &relative(name)?)
    }

    /// Writes exactly `size` bytes. Programs become executable whatever the archive says, as older zips lost the bit.
    pub fn file(&self, name: &Path, size: u64, mut executable: bool, content: &mut dyn BufRead) -> Result<(), Error> {
        let name = self.claim(name, size)?;
        let path = self.root.join(&name);
        let file = fs_err::OpenOptions::new().write(true).create_new(true).mode(0o644).open(&path)?.into_parts().0;
        let on_disk =
            |error: io::Error| io::Error::new(error.kind(), format!("could not write `{}`: {error}", path.display()));
        let mut hasher = blake3::Hasher::new();
        let mut written = 0;
        loop {
            let chunk = content.fill_buf().map_err(Error::damaged)?;
            let length = chunk.len();
            if length == 0 {
                break;
            }
            if written + length as u64 > size {
                return Err(Error::refused(&name, "is larger than its header says"));
            }
            executable |= written == 0 && (chunk.starts_with(b"\x7fELF") || chunk.starts_with(b"#!/"));
            hasher.update(chunk);
            // Holes keep an archive of zeros from filling the disk before it meets the limit.
            if (length as u64) < LARGE || chunk.chunks(64).any(|block| block != &[0; 64][..block.len()]) {
                file.write_all_at(chunk, written).map_err(on_disk)?;
            }
            written += length as u64;
            content.consume(length);
        }
        if written != size {
            return Err(Error::damaged(format!("it ends inside `{}`", name.display())));
        }
        file.set_len(size).map_err(on_disk)?;
        // Some file systems have no modes to set; the `start` check then says whether that matters.
        if let (true, Ok(made)) = (executable, file.metadata()) {
            // Whoever the umask lets read it may run it.
            let mode = made.permissions().mode() & 0o777;
            let _ = file.set_permissions(PermissionsExt::from_mode(mode | (mode & 0o444) >> 2));
        }
        let content = Content::File { hash: FileHash::Blake3(hasher.finalize()), size, executable };
        let first = self.state().first_copies.entry(content.clone()).or_insert_with(|| name.clone()).clone();
        if (first == name || size == 0 || !self.replace_by_link(&first, &path)?) && size >= LARGE {
            // SAFETY: the descriptor is open. This only starts the write-back that the final flush waits for.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        self.state().contents.insert(name, content);
        Ok(())
    }

    pub fn symlink(&self, name: &Path, target: &Path) -> Result<(), Error> {
        let name = self.claim(name, 0)?;
        if target.to_str().is_none_or(|text| text.is_empty() || text.len() > LONGEST_PATH || text.contains('\0')) {
            return Err(Error::refused(&name, "is a link with an unusable target"));
        }
        self.state().contents.insert(name, Content::Link { target: target.into() });
        Ok(())
    }

    pub fn hard_link(&self, name: &Path, target: &Path) -> Result<(), Error> {
        let original = relative(target).ok().and_then(|target| match self.state().contents.get(&target) {
            Some(content @ Content::File { size, .. }) => Some((self.root.join(&target), *size, content.clone())),
            _ => None,
        });
        let (original, size, content) =
            original.ok_or_else(|| Error::refused(name, "is a hard link to no earlier file of the archive"))?;
        let name = self.claim(name, 0)?;
        if std::fs::hard_link(&original, self.root.join(&name)).is_err() {
            self.state().count(&name, size)?;
            fs_err::copy(&original, self.root.join(&name))?;
        }
        self.state().contents.insert(name, content);
        Ok(())
    }

    pub fn finish(self) -> Result<Inventory, Error> {
        let inventory = Inventory(std::mem::take(&mut self.state().contents));
        let links = || {
            inventory.0.iter().filter_map(|(name, content)| match content {
                Content::Link { target } => Some((name, target)),
                Content::File { .. } => None,
            })
        };
        // One that dangles inside is harmless.
        if let Some((name, _)) = links().find(|(name, _)| inventory.follow(name).is_none()) {
            return Err(Error::refused(name, "is a link that leads outside the archive or in a circle"));
        }
        for (name, target) in links() {
            // Where letter case is ignored, a link could be reached under a name that it was not checked by.
            if self.root.join(name).ancestors().skip(1).take(name.iter().count() - 1).any(Path::is_symlink) {
                return Err(Error::refused(name, "lies below a link"));
            }
            fs_err::os::unix::fs::symlink(target, self.root.join(name))?;
        }
        Ok(inventory)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reserves `name` for a file or link, and makes the folders above it.
    fn claim(&self, name: &Path, size: u64) -> Result<PathBuf, Error> {
        let clean = relative(name)?;
        let mut state = self.state();
        state.count(name, size)?;
        let Some(parent) = clean.parent() else { return Err(Error::refused(name, "has no name")) };
        self.make_folders(&mut state, parent)?;
        if state.folders.contains(&clean) || !state.leaves.insert(clean.clone()) {
            return Err(Error::refused(name, "occurs twice"));
        }
        Ok(clean)
    }

    fn make_folders(&self, state: &mut State, folder: &Path) -> Result<(), Error> {
        let mut path = PathBuf::new();
        for part in folder {
            path.push(part);
            if state.leaves.contains(&path) {
                return Err(Error::refused(&path, "is a file or link, yet has entries below it"));
            }
            if state.folders.insert(path.clone()) {
                if state.folders.len() > MOST_ENTRIES {
                    return Err(too_many(&path));
                }
                fs_err::create_dir_all(self.root.join(&path))?;
            }
        }
        Ok(())
    }

    /// Stores identical files once, where the file system has hard links.
    fn replace_by_link(&self, first: &Path, duplicate: &Path) -> io::Result<bool> {
        let folder = duplicate.parent().unwrap_or(self.root);
        match tempfile::Builder::new().make_in(folder, |link| std::fs::hard_link(self.root.join(first), link)) {
            Ok(link) => link.persist(duplicate).map(|()| true).map_err(|failure| failure.error),
            Err(_) => Ok(false),
        }
    }
}

impl State {
    fn count(&mut self, name: &Path, size: u64) -> Result<(), Error> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.entries > MOST_ENTRIES {
            return Err(too_many(name));
        }
        if self.bytes > MOST_BYTES {
            return Err(too_large(name));
        }
        Ok(())
    }
}

pub fn too_many(name: &Path) -> Error {
    Error::refused(name, format!("is past the limit of {MOST_ENTRIES} entries"))
}

pub fn too_large(name: &Path) -> Error {
    Error::refused(name, format!("is past the limit of {} unpacked", text::size(MOST_BYTES)))
}

fn relative(name: &Path) -> Result<PathBuf, Error> {
    if name.to_str().is_none_or(|text| text.len() > LONGEST_PATH || text.contains('\0')) {
        return Err(Error::refused(name, "has a name that is overlong or not text"));
    }
    let parts = name.components().filter(|part| *part != Component::CurDir).map(|part| match part {
        Component::Normal(part) if part.len() <= 255 => Ok(part),
        Component::Normal(_) => Err(Error::refused(name, "has an overlong name")),
        _ => Err(Error::refused(name, "has a path that leads outside the archive")),
    });
    parts.collect()
}
