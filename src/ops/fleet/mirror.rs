//! A static folder of assets. Files are named by hash and the index is replaced last, so it can be served meanwhile.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::is_same_file;
use crate::digest::Sha256;
use crate::error::Result;
use crate::evaluate::{Downloader, RemoteFile};
use crate::folder::delete;
use crate::ops::self_update;
use crate::progress::Progress;
use crate::publisher::pinned::{self, Pinned};
use crate::publisher::{Asset, Catalog, PACKED, Wheel};
use crate::store::{self, Written, write_atomically};

const DOWNLOADS: &str = ".gfxup-downloads";
/// Holds the hash of the `install.sh` that gfxup wrote last.
const WRITTEN: &str = ".gfxup-written";
/// The hash of gfxup 0.1's, which left no such note.
const FIRST_SCRIPT: &str = "9ac486a22543820512053941eec851637af47ac94557189fb588fdf2dcba20dd";

pub struct Mirror {
    folder: PathBuf,
    pub assets: Vec<Asset>,
    pub wheels: Vec<Wheel>,
    pub has_changed: bool,
    _lock: File,
}

impl Mirror {
    pub fn open(folder: &Path, progress: &dyn Progress) -> Result<Self> {
        make_public_folder(folder)?;
        let announce = || progress.step("waiting for another gfxup to finish with this mirror");
        let lock = store::lock_file(&folder.join(".gfxup-mirror.lock"), Duration::from_secs(3600), &announce)?;
        let index = folder.join(pinned::INDEX);
        let Pinned { assets, wheels } = if index.exists() {
            pinned::parse(&fs_err::read(&index)?, &index.to_string_lossy())?
        } else {
            Pinned::default()
        };
        Ok(Self { folder: folder.into(), assets, wheels, has_changed: false, _lock: lock })
    }

    /// Fetches those of `wanted` that are missing or damaged.
    pub fn fetch(&mut self, wanted: &[Asset], catalog: &Catalog, progress: &dyn Progress) -> Result<()> {
        let downloads = self.folder.join(DOWNLOADS);
        let downloader = Downloader { catalog, progress, downloads: &downloads };
        wanted.iter().try_for_each(|asset| {
            self.add(asset, |to| download(&downloader, &RemoteFile::of_asset(asset, catalog)?, to)).map(drop)
        })
    }

    /// Lists a runtime's wheels only once all of them are there.
    pub fn fetch_runtime(&mut self, wanted: &[Wheel], catalog: &Catalog, progress: &dyn Progress) -> Result<()> {
        let downloads = self.folder.join(DOWNLOADS);
        let downloader = Downloader { catalog, progress, downloads: &downloads };
        let mut arrived = Vec::new();
        for wheel in wanted {
            let path = self.place(wheel.sha256, &wheel.name(), |to| {
                download(&downloader, &RemoteFile::of_wheel(wheel, catalog)?, to)
            })?;
            arrived.push(Wheel { size: Some(fs_err::metadata(path)?.len()), ..wheel.clone() });
        }
        self.wheels.retain(|known| !arrived.iter().any(|new| new.is(known)));
        self.wheels.extend(arrived);
        Ok(())
    }

    /// Lists `asset`, calling `place` to put its file there unless that is already whole.
    pub fn add(&mut self, asset: &Asset, place: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.place(asset.sha256, &asset.name, place)?;
        if !self.assets.iter().any(|known| is_same_file(known, asset)) {
            self.assets.insert(0, Asset { size: Some(fs_err::metadata(&path)?.len()), ..asset.clone() });
        }
        Ok(path)
    }

    /// Writes the bootstrap and then the index. With `only`, what that supersedes is removed afterwards.
    pub fn publish(&mut self, only: Option<&Pinned>, progress: &dyn Progress) -> Result<()> {
        let is_kept = |asset: &Asset| {
            asset.publisher == PACKED
                || only.map(|wanted| &wanted.assets).is_none_or(|wanted| {
                    wanted.iter().any(|other| is_same_file(asset, other))
                        || wanted.iter().all(|other| other.kind != asset.kind)
                })
        };
        let before = self.paths();
        self.assets.retain(is_kept);
        let runtimes = only.map(|wanted| &wanted.wheels).filter(|wanted| !wanted.is_empty());
        self.wheels.retain(|wheel| runtimes.is_none_or(|wanted| wanted.iter().any(|other| other.is(wheel))));
        self.wheels.sort();
        self.assets.sort_by_key(|asset| (asset.publisher.clone(), Reverse(asset.tag.number())));
        self.write_bootstrap(progress)?;
        let index = pinned::render(
            "A gfxup mirror. Use it with `gfxup install --mirror`.",
            Pinned { assets: self.assets.clone(), wheels: self.wheels.clone() },
        );
        self.write(pinned::INDEX.as_ref(), index.as_bytes())?;
        delete(&self.folder.join(DOWNLOADS));
        for name in before.difference(&self.paths()) {
            let path = self.folder.join(name);
            // One that is already gone is no loss, and a folder with another name of the same file stays.
            let _ = std::fs::remove_file(&path).and_then(|()| std::fs::remove_dir(path.parent().unwrap_or(&path)));
        }
        Ok(())
    }

    fn place(&mut self, sha256: Option<Sha256>, name: &str, put: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.folder.join(pinned::path_in_mirror(sha256, name));
        if Sha256::of_file(&path).ok() != sha256 {
            let folder = path.parent().unwrap_or(&self.folder);
            make_public_folder(folder)?;
            put(&path).inspect_err(|_| drop(std::fs::remove_dir(folder)))?;
            self.has_changed = true;
        }
        Ok(path)
    }

    fn paths(&self) -> HashSet<String> {
        let assets = self.assets.iter().map(|asset| pinned::path_in_mirror(asset.sha256, &asset.name));
        assets.chain(self.wheels.iter().map(|wheel| pinned::path_in_mirror(wheel.sha256, &wheel.name()))).collect()
    }

    /// Leaves the folder alone if it has a script or checksums that no gfxup wrote there.
    fn write_bootstrap(&mut self, progress: &dyn Progress) -> Result<()> {
        let inside = Path::new(self_update::FOLDER_IN_MIRROR);
        let files = self_update::release_files()?;
        let folder = self.folder.join(inside);
        let script = Sha256::of(self_update::SCRIPT);
        let noted = std::fs::read_to_string(folder.join(WRITTEN)).unwrap_or_default();
        let is_ours = match Sha256::of_file(&folder.join(self_update::SCRIPT_NAME)) {
            Ok(found) => found == script || [FIRST_SCRIPT, noted.trim()].contains(&found.to_string().as_str()),
            Err(_) => !noted.is_empty() || !folder.join(self_update::CHECKSUMS).exists(),
        };
        if !is_ours {
            progress.warn(&format!(
                "`{}` holds files that gfxup did not write, so its bootstrap is not put there",
                folder.display()
            ));
            return Ok(());
        }
        make_public_folder(&folder)?;
        let mut files = files.into_iter().chain([(WRITTEN.into(), format!("{script}\n").into_bytes())]);
        files.try_for_each(|(name, bytes)| self.write(&inside.join(name), &bytes))
    }

    fn write(&mut self, name: &Path, bytes: &[u8]) -> Result<()> {
        self.has_changed |= write_atomically(&self.folder.join(name), bytes, 0o644)? == Written::Changed;
        Ok(())
    }
}

fn download(downloader: &Downloader, remote: &RemoteFile, to: &Path) -> Result<()> {
    fs_err::create_dir_all(downloader.downloads)?;
    let file = downloader.file(remote)?;
    if !file.starts_with(downloader.downloads) {
        return Ok(store::copy_atomically(&file, to, 0o644)?);
    }
    File::open(&file)?.sync_all()?;
    fs_err::set_permissions(&file, PermissionsExt::from_mode(0o644))?;
    Ok(fs_err::rename(file, to)?)
}

/// The web server is another user, whatever our umask.
fn make_public_folder(folder: &Path) -> io::Result<()> {
    let new: Vec<_> =
        folder.ancestors().take_while(|ancestor| !ancestor.as_os_str().is_empty() && !ancestor.exists()).collect();
    fs_err::create_dir_all(folder)?;
    new.iter().try_for_each(|made| fs_err::set_permissions(made, PermissionsExt::from_mode(0o755)))
}
