//! A build's receipt, which never changes, and its record, which holds its latest proof. Either can mend the other.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::format::{self, Receipt, read};
use super::{Store, StoreLock, atomic};
use crate::archive::Inventory;
use crate::digest::Sha256;
use crate::domain::build::Record;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process;

#[derive(PartialEq, Eq)]
pub enum Receipts {
    Unchanged,
    /// The build's own was put back from the spare.
    Restored,
}

impl Store {
    pub fn record(&self, id: &str) -> Result<Record> {
        let damaged =
            || Error::failed(Cause::DAMAGED_RECEIPT, Problem::DamagedReceipt { id: id.into() }).hint(Hint::Repair);
        self.record_if_any(id)?.ok_or_else(damaged)
    }

    /// Falls back on the receipts, whose proof is the first one.
    pub(super) fn record_if_any(&self, id: &str) -> Result<Option<Record>> {
        let mut found = self.latest_record(id)?;
        for path in [self.receipt_path(id), self.spare_path(id)] {
            if found.is_none() {
                found = read::<Receipt>(&path)?.map(|receipt| receipt.record.into());
            }
        }
        Ok(found)
    }

    /// Which build `folder` is a copy of.
    pub(super) fn id_of_copy(&self, folder: &Path) -> Option<String> {
        Some(Record::from(read::<Receipt>(&folder.join("receipt.json")).ok()??.record).build.id)
    }

    pub(super) fn latest_record(&self, id: &str) -> Result<Option<Record>> {
        Ok(read::<format::Record>(&self.record_path(id))?.map(Record::from))
    }

    /// What the build's receipt lists; `None` if that is damaged.
    pub fn inventory(&self, id: &str) -> Result<Option<Inventory>> {
        Ok(read::<Receipt>(&self.receipt_path(id))?.map(|receipt| receipt.files.into()))
    }

    /// Puts back a damaged receipt from its spare, or the reverse.
    pub fn mend_receipt(&self, _: &StoreLock, id: &str) -> Result<Receipts> {
        let receipt = self.receipt_path(id);
        let spare = self.spare_path(id);
        let (from, to) = match (read::<Receipt>(&receipt)?, read::<Receipt>(&spare)?) {
            (None, Some(_)) if self.folder(id).is_dir() => (&spare, &receipt),
            (Some(_), None) => (&receipt, &spare),
            _ => return Ok(Receipts::Unchanged),
        };
        atomic::write(to, &format::bytes_of(from)?, self.mode(0o644))?;
        Ok(if *to == receipt { Receipts::Restored } else { Receipts::Unchanged })
    }

    /// Notes a proof, unless the build is only another profile's.
    pub fn write_record(&self, record: &Record) -> Result<()> {
        let id = &record.build.id;
        let is_own = self.record_path(id).exists() || self.is_sole_profile() || self.ids().contains(id);
        if is_own { self.put_record(record) } else { Ok(()) }
    }

    /// Makes the build one that this profile keeps.
    pub(super) fn claim(&self, lock: &StoreLock, record: &Record) -> Result<()> {
        self.make_profile(lock)?;
        self.put_record(record)
    }

    fn put_record(&self, record: &Record) -> Result<()> {
        self.write(&self.record_path(&record.build.id), &format::Record::from(record.clone()))
    }

    /// Where a launcher takes turns with others and notes a new proof: in the store, or in a folder of this user's
    /// own if the store is read-only.
    pub fn proof_cache(&self) -> Option<Self> {
        // Until the store is migrated its launchers are an older gfxup, which could not read this one's record.
        if rustix::fs::access(self.profile_dir().join("records"), rustix::fs::Access::WRITE_OK).is_ok()
            && !self.is_outdated()
        {
            return Some(self.clone());
        }
        let user = rustix::process::geteuid().as_raw();
        let name = format!("gfxup-{user}-{}", Sha256::of(self.profile_dir().as_os_str().as_encoded_bytes()).short());
        let places =
            [process::xdg_folder("XDG_CACHE_HOME", ".cache"), Some(std::env::temp_dir()), Some("/dev/shm".into())];
        places.into_iter().flatten().map(|place| Self::at(place.join(&name))).find(|proof_cache| {
            // A record chooses libraries, so a folder that someone else made is not to be trusted.
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(proof_cache.home.join("records")).is_ok()
                && proof_cache
                    .home
                    .symlink_metadata()
                    .is_ok_and(|folder| folder.is_dir() && folder.uid() == user && folder.mode() & 0o022 == 0)
        })
    }

    pub fn proof_lock(&self) -> PathBuf {
        self.profile_dir().join("records/proof.lock")
    }

    /// Writes the receipt into a staged build, and its spare into the store.
    pub(super) fn write_receipt(&self, staged: &Path, record: Record, files: Inventory) -> Result<()> {
        let spare = self.spare_path(&record.build.id);
        let receipt = Receipt { record: record.into(), files: files.into() };
        [staged.join("receipt.json"), spare].iter().try_for_each(|path| self.write(path, &receipt))
    }

    pub(super) fn write(&self, path: &Path, content: &impl serde::Serialize) -> Result<()> {
        Ok(atomic::write(path, render(path, content)?.as_bytes(), self.mode(0o644)).map(drop)?)
    }

    /// Writes a file that only its owner may read.
    pub(super) fn write_private(&self, path: &Path, content: &impl serde::Serialize) -> Result<()> {
        let text = render(path, content)?;
        let is_private = path.metadata().is_ok_and(|file| file.mode() & 0o077 == 0);
        if is_private && format::bytes_of(path).is_ok_and(|bytes| bytes == text.as_bytes()) {
            return Ok(());
        }
        Ok(atomic::replace_with(path, 0o600, |file| file.write_all(text.as_bytes()))?)
    }

    pub(super) fn receipt_path(&self, id: &str) -> PathBuf {
        self.folder(id).join("receipt.json")
    }

    pub(super) fn record_path(&self, id: &str) -> PathBuf {
        self.profile_dir().join(format!("records/{id}.json"))
    }

    pub(super) fn spare_path(&self, id: &str) -> PathBuf {
        self.home.join(format!("records/{id}.spare"))
    }
}

fn render(path: &Path, content: &impl serde::Serialize) -> Result<String> {
    format::render(content)
        .map_err(|error| Error::usage(Problem::CannotWrite { path: path.into(), reason: error.to_string() }))
}
