//! Unpacks ROCm's wheels into one folder. They keep their own layout, because their search paths depend on it.

use std::io;
use std::path::Path;

use super::download::{Downloader, RemoteFile};
use super::workspace::Staging;
use crate::archive::{Content, Inventory};
use crate::error::Result;
use crate::publisher::Wheel;

/// Stages the files of `base`, if there is one, and then those of `wheels`. Returns the wheels with the hashes that
/// they turned out to have.
pub fn assemble(
    downloader: &Downloader,
    wheels: &[Wheel],
    base: Option<(&Path, Inventory)>,
    staging: &Staging,
) -> Result<(Vec<Wheel>, Inventory)> {
    let mut inventory = Inventory::default();
    let mut hashed = Vec::new();
    if let Some((folder, files)) = base {
        add_files(folder, files, &staging.files(), &mut inventory)?;
    }
    let unpacked = staging.build().with_file_name("wheel");
    for wheel in wheels {
        fs_err::create_dir(&unpacked)?;
        let arrived = downloader.unpack(&RemoteFile::of_wheel(wheel, downloader.catalog)?, &unpacked)?;
        add_files(&unpacked, arrived.inventory, &staging.files(), &mut inventory)?;
        fs_err::remove_dir_all(&unpacked)?;
        hashed.push(Wheel { sha256: Some(arrived.sha256), ..wheel.clone() });
    }
    Ok((hashed, inventory))
}

/// Adds one wheel's files to the folder. If a path repeats, the later wheel wins. A link is replaced by the file that
/// it names, so that it cannot redirect another wheel's files.
fn add_files(from: &Path, files: Inventory, onto: &Path, added: &mut Inventory) -> io::Result<()> {
    for name in files.0.keys() {
        let Some(content @ Content::File { .. }) = files.resolve(name) else { continue };
        let source = fs_err::canonicalize(from.join(name))?;
        let path = onto.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(onto))?;
        if added.0.insert(name.clone(), content.clone()).is_some() {
            fs_err::remove_file(&path)?;
        }
        std::fs::hard_link(&source, &path).or_else(|_| fs_err::copy(&source, &path).map(drop))?;
    }
    Ok(())
}
