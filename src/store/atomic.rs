//! Replacing a file by one rename, so that a reader or a crash sees the old one or the new one.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub const TEMPORARY: &str = ".gfxup-new-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Changed,
    /// It said the same already, and was left untouched.
    Same,
}

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<Written> {
    let is_as_long = path.metadata().is_ok_and(|file| file.is_file() && file.len() == bytes.len() as u64);
    if is_as_long && std::fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(Written::Same);
    }
    replace_with(path, mode, |file| file.write_all(bytes)).map(|()| Written::Changed)
}

pub fn copy(from: &Path, to: &Path, mode: u32) -> io::Result<()> {
    replace_with(to, mode, |file| io::copy(&mut fs_err::File::open(from)?.into_parts().0, file).map(drop))
}

pub fn replace_with(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let attempt = || {
        if path.metadata().is_ok_and(|present| !present.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(folder(path))?;
        fill(file.as_file_mut())?;
        // Others must be able to read a shared store or a served mirror, whatever the umask.
        let _ = file.as_file().set_permissions(PermissionsExt::from_mode(mode));
        file.as_file().sync_all()?;
        // Closed first, or running it could meet ETXTBSY.
        file.into_temp_path().persist(path)?;
        sync_folder(folder(path))
    };
    attempt().map_err(|error| io::Error::new(error.kind(), format!("could not write `{}`: {error}", path.display())))
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    link(path, |temporary| fs_err::os::unix::fs::symlink(target, temporary))?;
    sync_folder(folder(path))
}

pub fn link(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    Ok(tempfile::Builder::new().prefix(TEMPORARY).make_in(folder(path), make)?.persist(path)?)
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
