//! Lays ROCm's wheels over one another in staging, in their own layout, on which their search paths depend.

use std::io;
use std::path::Path;

use super::download::{Downloader, RemoteFile};
use super::workspace::Staging;
use crate::archive::{Content, Inventory};
use crate::error::Result;
use crate::publisher::Wheel;

/// Adds `wheels` to what `base` holds, if there is one. Returns them with the hashes that they had.
pub fn assemble(
    downloader: &Downloader,
    wheels: &[Wheel],
    base: Option<(&Path, Inventory)>,
    staging: &Staging,
) -> Result<(Vec<Wheel>, Inventory)> {
    let (mut inventory, mut hashed) = (Inventory::default(), Vec::new());
    if let Some((folder, files)) = base {
        lay(folder, files, &staging.files(), &mut inventory)?;
    }
    let unpacked = staging.build().with_file_name("wheel");
    for wheel in wheels {
        fs_err::create_dir(&unpacked)?;
        let arrived = downloader.unpack(&RemoteFile::of_wheel(wheel, downloader.catalog)?, &unpacked)?;
        lay(&unpacked, arrived.inventory, &staging.files(), &mut inventory)?;
        fs_err::remove_dir_all(&unpacked)?;
        hashed.push(Wheel { sha256: Some(arrived.sha256), ..wheel.clone() });
    }
    Ok((hashed, inventory))
}

/// A path may repeat between wheels, and the later one wins. Real wheels have no links, and one wheel's must not lead
/// another's files astray, so each becomes the file that it names.
fn lay(from: &Path, files: Inventory, onto: &Path, laid: &mut Inventory) -> io::Result<()> {
    for name in files.0.keys() {
        let Some(content @ Content::File { .. }) = files.resolve(name) else { continue };
        let (source, path) = (fs_err::canonicalize(from.join(name))?, onto.join(name));
        fs_err::create_dir_all(path.parent().unwrap_or(onto))?;
        if laid.0.insert(name.clone(), content.clone()).is_some() {
            fs_err::remove_file(&path)?;
        }
        std::fs::hard_link(&source, &path).or_else(|_| fs_err::copy(&source, &path).map(drop))?;
    }
    Ok(())
}
