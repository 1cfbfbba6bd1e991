//! Managed ROCm: a folder for each version, shared by all builds. Its path never changes, so their records stay true.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use semver::Version;

use super::format::{self, FirstUses, RuntimeReceipt, each};
use super::{Store, StoreLock, atomic};
use crate::archive::Inventory;
use crate::domain::build::Record;
use crate::error::Result;
use crate::evaluate::workspace::Staging;
use crate::folder::names;
use crate::host::Host;
use crate::process::{self, Scratch};
use crate::publisher::Wheel;

const RECEIPT: &str = "receipt.json";
const FIRST_USES: &str = "hashes.json";

pub struct Runtime {
    pub version: Version,
    pub files: PathBuf,
    /// Empty, and `None`, if the receipt is damaged.
    pub wheels: Vec<Wheel>,
    pub inventory: Option<Inventory>,
}

impl Runtime {
    pub fn serves(&self, record: &Record) -> bool {
        record.plan.rocm.as_ref().is_some_and(|lib| lib.starts_with(&self.files))
    }
}

impl Store {
    /// This machine, with the store's runtimes among its ROCm.
    pub fn host(&self) -> Result<Host> {
        Ok(self.on(Host::detect()?))
    }

    /// Adds to a host what the store has on it.
    pub fn on(&self, host: Host) -> Host {
        host.with_store(self.runtimes_folder(), self.home.join("builds"))
    }

    /// Not `rocm`, which a store in `/opt` would have to share with AMD.
    pub fn runtimes_folder(&self) -> PathBuf {
        self.home.join("gfxup-rocm")
    }

    /// Newest first.
    pub fn runtimes(&self) -> Result<Vec<Runtime>> {
        let mut versions: Vec<Version> =
            names(&self.runtimes_folder()).iter().filter_map(|name| name.parse().ok()).collect();
        versions.sort_by(|a, b| b.cmp(a));
        let read = |version: Version| {
            let folder = self.runtime_folder(&version);
            let receipt = format::read::<RuntimeReceipt>(&folder.join(RECEIPT))?;
            let (wheels, inventory) = receipt.map(|receipt| (each(receipt.wheels), receipt.files.into())).unzip();
            Ok(Runtime { version, files: folder.join("files"), wheels: wheels.unwrap_or_default(), inventory })
        };
        versions.into_iter().map(read).collect()
    }

    /// Every wheel that was ever installed here, with the hash that it had.
    pub fn first_uses(&self) -> Result<Vec<Wheel>> {
        Ok(each(format::read::<FirstUses>(&self.runtimes_folder().join(FIRST_USES))?.unwrap_or_default().wheels))
    }

    /// Flushes a runtime to disk, and puts it in place of any of the same version.
    pub fn commit_runtime(&self, _: &StoreLock, staging: Staging, wheels: Vec<Wheel>, files: Inventory) -> Result<()> {
        let Some(folder) = wheels.first().map(|wheel| self.runtime_folder(&wheel.version)) else { return Ok(()) };
        let mut known = self.first_uses()?;
        known.retain(|old| !wheels.iter().any(|new| new.is(old)));
        known.extend(wheels.clone());
        let receipt = RuntimeReceipt { wheels: each(wheels), files: files.into() };
        self.write(&staging.build().join(RECEIPT), &receipt)?;
        rustix::fs::syncfs(File::open(staging.build())?).map_err(io::Error::from)?;
        fs_err::create_dir_all(self.runtimes_folder())?;
        self.write(&self.runtimes_folder().join(FIRST_USES), &FirstUses { wheels: each(known) })?;
        if renameat_with(CWD, staging.build(), CWD, &folder, RenameFlags::EXCHANGE).is_err() {
            if folder.exists() {
                fs_err::rename(&folder, staging.build().with_file_name("replaced"))?;
            }
            fs_err::rename(staging.build(), &folder)?;
        }
        Ok(atomic::sync_folder(&self.runtimes_folder())?)
    }

    pub fn is_runtime_running(&self, version: &Version) -> bool {
        !process::mapping(&self.runtime_folder(version)).is_empty()
    }

    pub fn remove_runtime(&self, _: &StoreLock, version: &Version) -> Result<()> {
        // One rename, so that no half-deleted runtime is ever seen. A full disk may have no room even for that.
        Ok(match Scratch::inside(&self.home.join("staging")) {
            Ok(bin) => fs_err::rename(self.runtime_folder(version), bin.path().join("removed")),
            Err(_) => fs_err::remove_dir_all(self.runtime_folder(version)),
        }?)
    }

    fn runtime_folder(&self, version: &Version) -> PathBuf {
        self.runtimes_folder().join(version.to_string())
    }
}
