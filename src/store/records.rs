//! A build's receipt, which never changes, and its record, which holds its latest proof. Either can mend the other.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Store, StoreLock, atomic};
use crate::archive::Inventory;
use crate::cause::Cause;
use crate::checks::{Facts, Proof, Proven};
use crate::digest::Sha256;
use crate::environment::{Plan, VULKAN_DRIVER_CHOICE};
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::hint::Hint;
use crate::host::{Sysroot, Topology, stamp};
use crate::publisher::{Asset, Tag};
use crate::select::Choices;
use crate::text;

pub const SCHEMA: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Prebuilt,
    Source,
    Adopted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    pub id: String,
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub origin: Origin,
    /// The archive's hash, or one of all that went into the build. Equal identities are the same build.
    pub identity: Sha256,
    /// Where a fresh copy can be had.
    pub asset: Option<Asset>,
    /// The folder of `llama-server` among the build's files.
    pub bin: PathBuf,
    /// What was asked for when it was installed.
    pub choices: Choices,
}

impl Build {
    /// llama.cpp's own build number, by the tag or else by the build's word.
    pub fn number(&self, facts: &Facts) -> Option<u64> {
        self.asset.as_ref().and_then(Asset::upstream_number).or(facts.number)
    }
}

/// All that a launcher needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub build: Build,
    pub facts: Facts,
    pub plan: Plan,
    pub proof: Proof,
    /// How far the user wants it proven.
    pub wanted: Proof,
    /// What was asked for when it was last activated, in case the store's own note of that is lost.
    pub choices: Option<Choices>,
    /// The host's files that the fingerprint covers.
    pub watched: Vec<PathBuf>,
    /// Of the host that the last proof was tried on; `None` if the next launch is to finish the proof.
    pub fingerprint: Option<Sha256>,
    /// Why that proof failed, if it did.
    pub failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    #[serde(flatten)]
    record: Record,
    files: Inventory,
}

impl Record {
    pub(super) fn new(build: Build, proven: &Proven, topology: &Topology, root: &Sysroot) -> Self {
        let mut record = Self {
            wanted: build.choices.proof,
            choices: None,
            build,
            facts: proven.facts().clone(),
            plan: proven.plan().clone(),
            proof: proven.proof(),
            watched: proven.host_files().into(),
            fingerprint: None,
            failure: None,
        };
        record.fingerprint = Some(record.fingerprint_of(topology, root));
        record
    }

    #[must_use]
    pub fn reproven(&self, proven: &Proven, topology: &Topology, root: &Sysroot, wanted: Proof) -> Self {
        let record =
            Self { wanted, choices: self.choices.clone(), ..Self::new(self.build.clone(), proven, topology, root) };
        let can_be_finished = record.proof < wanted && !topology.gpus.is_empty();
        Self { fingerprint: record.fingerprint.filter(|_| !can_be_finished), ..record }
    }

    pub fn fingerprint_of(&self, topology: &Topology, root: &Sysroot) -> Sha256 {
        let drivers =
            VULKAN_DRIVER_CHOICE.map(|name| std::env::var_os(name).filter(|_| self.plan.backend == Backend::Vulkan));
        Sha256::of(format!(
            "{} {drivers:?} {}",
            topology.fingerprint(root),
            text::list(self.watched.iter().map(|path| stamp(path)))
        ))
    }

    pub fn is_current(&self, topology: &Topology, root: &Sysroot) -> bool {
        self.fingerprint == Some(self.fingerprint_of(topology, root))
    }
}

impl Store {
    /// Falls back on the receipts, whose proof is the first one.
    pub fn record(&self, id: &str) -> Result<Record> {
        let from_receipt = |path: PathBuf| Ok(read::<Receipt>(&path)?.map(|receipt| receipt.record));
        let mut found = read(&self.record_path(id))?;
        for path in [self.receipt_path(id), self.spare_path(id)] {
            found = found.map_or_else(|| from_receipt(path), |record| Ok::<_, Error>(Some(record)))?;
        }
        found.ok_or_else(|| {
            Error::failed(Cause::DAMAGED_RECEIPT, format!("the receipt of build {id} is damaged")).hint(Hint::Repair)
        })
    }

    /// What the build's receipt lists; `None` if that is damaged.
    pub fn inventory(&self, id: &str) -> Result<Option<Inventory>> {
        Ok(read::<Receipt>(&self.receipt_path(id))?.map(|receipt| receipt.files))
    }

    /// Puts back a damaged receipt from its spare, or the reverse. Returns whether the receipt was put back.
    pub fn mend_receipt(&self, _: &StoreLock, id: &str) -> Result<bool> {
        let (receipt, spare) = (self.receipt_path(id), self.spare_path(id));
        let (from, to) = match (read::<Receipt>(&receipt)?, read::<Receipt>(&spare)?) {
            (None, Some(_)) if self.folder(id).is_dir() => (&spare, &receipt),
            (Some(_), None) => (&receipt, &spare),
            _ => return Ok(false),
        };
        atomic::write(to, &fs_err::read(from)?)?;
        Ok(*to == receipt)
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        write(&self.record_path(&record.build.id), record)
    }

    /// Where a launcher takes turns with others and notes a new proof: in the store, or in a folder of this user's
    /// own if the store is read-only.
    pub fn notebook(&self) -> Option<Self> {
        if rustix::fs::access(self.home.join("records"), rustix::fs::Access::WRITE_OK).is_ok() {
            return Some(self.clone());
        }
        let user = rustix::process::geteuid().as_raw();
        let name = format!("gfxup-{user}-{}", Sha256::of(self.home.as_os_str().as_encoded_bytes()).short());
        let places = [super::xdg("XDG_CACHE_HOME", ".cache"), Some(std::env::temp_dir()), Some("/dev/shm".into())];
        places.into_iter().flatten().map(|place| Self { home: place.join(&name) }).find(|notebook| {
            // A record chooses libraries, so a folder that someone else made is not to be trusted.
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(notebook.home.join("records")).is_ok()
                && notebook
                    .home
                    .symlink_metadata()
                    .is_ok_and(|folder| folder.is_dir() && folder.uid() == user && folder.mode() & 0o022 == 0)
        })
    }

    pub fn proof_lock(&self) -> PathBuf {
        self.home.join("records/proof.lock")
    }

    /// Writes the receipt into a staged build, and its spare and first record into the store.
    pub(super) fn write_receipt(&self, staged: &Path, record: Record, files: Inventory) -> Result<()> {
        self.write_record(&record)?;
        let spare = self.spare_path(&record.build.id);
        let receipt = Receipt { record, files };
        [staged.join("receipt.json"), spare].iter().try_for_each(|path| write(path, &receipt))
    }

    pub(super) fn receipt_path(&self, id: &str) -> PathBuf {
        self.folder(id).join("receipt.json")
    }

    pub(super) fn record_path(&self, id: &str) -> PathBuf {
        self.home.join(format!("records/{id}.json"))
    }

    pub(super) fn spare_path(&self, id: &str) -> PathBuf {
        self.home.join(format!("records/{id}.spare"))
    }
}

/// Every file of the store is its content under a format version and a hash, which exposes even one flipped bit.
#[derive(Serialize, Deserialize)]
struct Envelope {
    schema: u64,
    sha256: Sha256,
    content: Box<serde_json::value::RawValue>,
}

/// `None` if the file is missing or damaged. Another version is an error, so that it is never "mended".
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u64,
    }
    let bytes = match fs_err::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Err(error.into()),
        bytes => bytes.unwrap_or_default(),
    };
    let envelope = serde_json::from_slice::<Envelope>(&bytes).ok().filter(|envelope| envelope.schema == SCHEMA);
    match (envelope, serde_json::from_slice::<Versioned>(&bytes)) {
        (Some(Envelope { sha256, content, .. }), _) if Sha256::of(content.get()) == sha256 => {
            Ok(serde_json::from_str(content.get()).ok())
        }
        (None, Ok(Versioned { schema })) if schema > SCHEMA => {
            Err(Error::newer_format(format!("`{}`", path.display()), schema))
        }
        _ => Ok(None),
    }
}

pub(super) fn write<T: Serialize>(path: &Path, content: &T) -> Result<()> {
    let render = || {
        let content = serde_json::value::RawValue::from_string(serde_json::to_string_pretty(content)?)?;
        serde_json::to_string(&Envelope { schema: SCHEMA, sha256: Sha256::of(content.get()), content })
    };
    let text = render().map_err(|error| Error::usage(format!("could not write `{}`: {error}", path.display())))? + "\n";
    Ok(atomic::write(path, text.as_bytes()).map(drop)?)
}
