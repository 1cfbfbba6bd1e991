//! Remembers where a file was, so that a deleted file can be told from one whose disk is not mounted.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The path as the line names it.
    named: PathBuf,
    /// The folder that really held it.
    folder: PathBuf,
    /// The mount point of that folder's file system.
    mount: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whereabouts {
    Present,
    DiskAway,
    /// The file may have been deleted with its folder, or may be on a disk that no mount table shows.
    FolderGone,
    Deleted,
}

impl Place {
    /// Returns `None` if the file is not there.
    pub fn of(named: PathBuf) -> Option<Self> {
        let folder = named.canonicalize().ok()?.parent()?.to_owned();
        Some(Self { mount: folder.ancestors().find(|above| is_mount(above))?.into(), folder, named })
    }

    pub fn whereabouts(&self) -> Whereabouts {
        match self.named.try_exists() {
            Ok(true) => Whereabouts::Present,
            Ok(false) if is_mount(&self.mount) && self.folder.is_dir() => Whereabouts::Deleted,
            Ok(false) if is_mount(&self.mount) => Whereabouts::FolderGone,
            _ => Whereabouts::DiskAway,
        }
    }
}

fn is_mount(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    device(folder).is_some_and(|own| folder.parent().and_then(device) != Some(own))
}
