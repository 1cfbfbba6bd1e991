//! A static folder of assets. Files are named by hash and the index is replaced last, so it can be served meanwhile.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::is_same_file;
use crate::digest::Sha256;
use crate::error::Result;
use crate::evaluate::Acquirer;
use crate::ops::itself;
use crate::progress::Progress;
use crate::publisher::{Asset, Catalog, PACKED, pinned};
use crate::store::{self, write_atomically};

pub struct Mirror {
    folder: PathBuf,
    pub assets: Vec<Asset>,
    pub has_changed: bool,
    _lock: File,
}

impl Mirror {
    pub fn open(folder: &Path, progress: &dyn Progress) -> Result<Self> {
        make_public_folder(folder)?;
        let announce = || progress.step("waiting for another gfxup to finish with this mirror");
        let lock = store::lock_file(&folder.join(".gfxup-mirror.lock"), Duration::from_secs(3600), &announce)?;
        let index = folder.join(pinned::INDEX);
        let assets =
            if index.exists() { pinned::parse(&fs_err::read(&index)?, &index.to_string_lossy())? } else { Vec::new() };
        Ok(Self { folder: folder.into(), assets, has_changed: false, _lock: lock })
    }

    /// Fetches those of `wanted` that are missing or damaged.
    pub fn fetch(&mut self, wanted: &[Asset], catalog: &Catalog, progress: &dyn Progress) -> Result<()> {
        let downloads = self.folder.join(".gfxup-downloads");
        fs_err::create_dir_all(&downloads)?;
        let acquirer = Acquirer { catalog, progress, downloads: &downloads };
        for asset in wanted {
            self.add(asset, |to| {
                let file = acquirer.file(asset)?;
                if file.starts_with(&downloads) {
                    File::open(&file)?.sync_all()?;
                    fs_err::set_permissions(&file, PermissionsExt::from_mode(0o644))?;
                    Ok(fs_err::rename(file, to)?)
                } else {
                    Ok(store::copy_atomically(&file, to, 0o644)?)
                }
            })?;
        }
        Ok(fs_err::remove_dir_all(downloads)?)
    }

    /// Lists `asset`, calling `place` to put its file there unless that is already whole.
    pub fn add(&mut self, asset: &Asset, place: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.folder.join(pinned::path_in_mirror(asset));
        if Sha256::of_file(&path).ok() != asset.sha256 {
            make_public_folder(path.parent().unwrap_or(&self.folder))?;
            place(&path)?;
            self.has_changed = true;
        }
        if !self.assets.iter().any(|known| is_same_file(known, asset)) {
            self.assets.insert(0, Asset { size: Some(fs_err::metadata(&path)?.len()), ..asset.clone() });
        }
        Ok(path)
    }

    /// Writes the bootstrap and then the index. With `only`, what that supersedes is removed afterwards.
    pub fn publish(&mut self, only: Option<&[Asset]>) -> Result<()> {
        let is_kept = |asset: &Asset| {
            asset.publisher == PACKED
                || only.is_none_or(|wanted| {
                    wanted.iter().any(|other| is_same_file(asset, other))
                        || wanted.iter().all(|other| other.kind != asset.kind)
                })
        };
        let dropped: Vec<_> = self.assets.extract_if(.., |asset| !is_kept(asset)).collect();
        self.assets.sort_by_key(|asset| (asset.publisher.clone(), Reverse(asset.tag.number())));
        make_public_folder(&self.folder.join(itself::FOLDER_IN_MIRROR))?;
        let bootstrap =
            itself::release_files()?.map(|(name, bytes)| (Path::new(itself::FOLDER_IN_MIRROR).join(name), bytes));
        let index = pinned::render("A gfxup mirror. Use it with `gfxup install --mirror`.", self.assets.clone());
        for (name, bytes) in bootstrap.into_iter().chain([(pinned::INDEX.into(), index.into_bytes())]) {
            self.has_changed |= write_atomically(&self.folder.join(name), &bytes)?;
        }
        for name in dropped
            .iter()
            .map(pinned::path_in_mirror)
            .filter(|name| !self.assets.iter().any(|kept| pinned::path_in_mirror(kept) == *name))
        {
            let path = self.folder.join(name);
            // One that is already gone is no loss, and a folder with another name of the same file stays.
            let _ = std::fs::remove_file(&path).and_then(|()| std::fs::remove_dir(path.parent().unwrap_or(&path)));
        }
        Ok(())
    }
}

/// The web server is another user, whatever our umask.
fn make_public_folder(folder: &Path) -> io::Result<()> {
    let new: Vec<_> =
        folder.ancestors().take_while(|ancestor| !ancestor.as_os_str().is_empty() && !ancestor.exists()).collect();
    fs_err::create_dir_all(folder)?;
    new.iter().try_for_each(|made| fs_err::set_permissions(made, PermissionsExt::from_mode(0o755)))
}
