//! Copies a folder under the entry policy, so that an adopted build is as self-contained as an unpacked one.

use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::tree::Tree;
use super::{Error, Inventory};

/// Copies the entries of `from` whose relative path `is_wanted`. A link that leaves the folder gives way to the file
/// that it leads to.
pub fn copy_folder(from: &Path, into: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Inventory, Error> {
    let (from, tree) = (fs_err::canonicalize(from)?, Tree::new(into));
    let destination = fs_err::canonicalize(into)?;
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(from.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            let Ok(real) = entry.path().canonicalize() else { continue };
            if !is_wanted(&name) || real == destination {
                continue;
            }
            let (is_link, metadata) = (entry.file_type()?.is_symlink(), fs_err::metadata(&real)?);
            match real.strip_prefix(&from) {
                Ok(inside) if is_link && is_wanted(inside) => tree.symlink(&name, &path_from(&folder, inside))?,
                _ if metadata.is_file() => {
                    let mut content = BufReader::with_capacity(256 << 10, fs_err::File::open(&real)?);
                    tree.file(&name, metadata.len(), metadata.mode() & 0o100 != 0, &mut content)?;
                }
                _ if metadata.is_dir() && !from.starts_with(&real) => {
                    tree.folder(&name)?;
                    folders.push(name);
                }
                _ => {}
            }
        }
    }
    tree.finish()
}

fn path_from(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let path: PathBuf = folder.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}
