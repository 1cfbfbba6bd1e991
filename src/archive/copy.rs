//! Copies a folder under the entry policy, so that an adopted build is as self-contained as an unpacked one.

use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::tree::Tree;
use super::{Error, Inventory};

/// Copies the entries of `from` whose relative path `is_wanted`. A link that leaves the folder gives way to the file
/// that it leads to.
pub fn copy_folder(from: &Path, into: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Inventory, Error> {
    let from = fs_err::canonicalize(from)?;
    let tree = Tree::new(into);
    let destination = fs_err::canonicalize(into)?;
    let mut walk = WalkDir::new(&from).min_depth(1).follow_links(true).into_iter();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            // A link that dangles, or leads in a circle.
            Err(error) if error.path().is_some_and(Path::is_symlink) => continue,
            entry => entry.map_err(io::Error::from)?,
        };
        let name = entry.path().strip_prefix(&from).unwrap_or(entry.path());
        let real = fs_err::canonicalize(entry.path())?;
        let inside = real.strip_prefix(&from).ok().filter(|inside| entry.path_is_symlink() && is_wanted(inside));
        let is_folder = entry.file_type().is_dir();
        match inside {
            _ if !is_wanted(name) || real == destination || from.starts_with(&real) => {}
            Some(inside) => tree.symlink(name, &path_from(name.parent().unwrap_or(name), inside))?,
            None if is_folder => {
                tree.folder(name)?;
                continue;
            }
            None if entry.file_type().is_file() => {
                let file = fs_err::File::open(&real)?;
                let metadata = file.metadata()?;
                tree.file(
                    name,
                    metadata.len(),
                    metadata.mode() & 0o100 != 0,
                    &mut BufReader::with_capacity(256 << 10, file),
                )?;
            }
            None => {}
        }
        if is_folder {
            walk.skip_current_dir();
        }
    }
    tree.finish()
}

fn path_from(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let path: PathBuf = folder.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}
