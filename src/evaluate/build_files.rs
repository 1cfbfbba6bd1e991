//! Says where a build's programs are: in a folder, or in a container image.

use std::path::{Path, PathBuf};

use crate::checks::Layout;
use crate::container::Image;
use crate::domain::build::Build;
use crate::error::Result;

#[derive(Clone)]
pub enum BuildFiles {
    Folder(Layout),
    Image(Image),
}

impl BuildFiles {
    /// `folder` is where the store keeps the build's files.
    pub fn of(build: &Build, folder: &Path) -> Result<Self> {
        match &build.image {
            Some(image) => Ok(Self::Image(image.clone())),
            None => Layout::inside(folder).map(Self::Folder),
        }
    }

    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Folder(layout) => Some(layout),
            Self::Image(_) => None,
        }
    }

    pub fn image(&self) -> Option<&Image> {
        match self {
            Self::Folder(_) => None,
            Self::Image(image) => Some(image),
        }
    }

    /// The folder of `llama-server`, relative to the build's own folder. It is empty for an image.
    pub fn bin(&self) -> PathBuf {
        self.layout().map(|layout| layout.relative(layout.bin())).unwrap_or_default()
    }
}
