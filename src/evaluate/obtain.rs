//! Gets a candidate's files into a staging folder, where they can be checked.

use std::path::Path;

use super::build_files::BuildFiles;
use super::download::{self, Downloader, RemoteFile};
use super::verdict::RejectReason;
use super::workspace::{Staging, Workspace};
use crate::archive::{Inventory, Unpacked};
use crate::checks::{Check, Detail, Layout, Name, packed};
use crate::container::Engine;
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::domain::choices::Choices;
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::progress::{Progress, Unit};
use crate::publisher::{Asset, Catalog, conda};

/// Holds everything that is needed to get a candidate's files.
pub struct Supplier<'a> {
    pub catalog: &'a Catalog,
    pub workspace: &'a Workspace,
    pub host: &'a Host,
    pub choices: &'a Choices,
    /// The backends that the user's own files may be used for, best first.
    pub backends: &'a [Backend],
    /// Whether the store has a copy of this build, or a verdict on it.
    pub is_known: &'a dyn Fn(&Candidate) -> bool,
    /// The backend for which the store knows the build with this identity.
    pub known_backend: &'a dyn Fn(Sha256) -> Option<Backend>,
    /// The engine that has the store's images.
    pub engine: Option<&'a Engine>,
    /// Whether an earlier run has turned an image down.
    pub has_rejected_images: bool,
    pub progress: &'a dyn Progress,
}

pub enum Obtained {
    Staged(Box<StagedBuild>),
    /// The candidate turned out to be a build that the store knows, so there is no need to go on.
    Known(Candidate),
    Refused(Candidate, RejectReason),
}

pub struct StagedBuild {
    /// The candidate, with its identity, backend and commit filled in as far as they are now known.
    pub candidate: Candidate,
    pub staging: Staging,
    pub inventory: Inventory,
    pub files: BuildFiles,
    pub checksum: Check,
}

impl Obtained {
    /// `filled` is the result of putting the candidate's files into `staging`.
    pub(super) fn staged(
        candidate: Candidate,
        staging: Staging,
        filled: Result<Inventory>,
        checksum: Check,
    ) -> Result<Self> {
        let arranged = filled.and_then(|mut inventory| {
            let layout = packed::arrange(Layout::unpacked(&staging.files(), &candidate.name)?, &mut inventory)?;
            Ok((inventory, layout))
        });
        let (inventory, layout) = match arranged {
            Ok(arranged) => arranged,
            Err(error) => return Ok(Self::Refused(candidate, RejectReason::of(error)?)),
        };
        let files = BuildFiles::Folder(layout);
        Ok(Self::Staged(StagedBuild { candidate, staging, inventory, files, checksum }.into()))
    }
}

impl Supplier<'_> {
    /// Picks the best allowed backend among those that a build `has`. A backend that the user has named is taken on
    /// trust.
    pub(super) fn first_usable(&self, has: &[Backend]) -> Option<Backend> {
        let mut allowed = self.backends.iter().copied();
        allowed.find(|backend| has.contains(backend) || *backend == Backend::Cpu || self.choices.backend.is_some())
    }

    pub(super) fn prebuilt(&self, candidate: &Candidate, asset: &Asset) -> Result<Obtained> {
        self.progress.detail(&format!("trying `{}` from {}", asset.name, asset.publisher));
        let staging = self.workspace.stage()?;
        let filled = if asset.publisher == conda::name() {
            self.unpack_with_conda(asset, &staging)
        } else {
            self.unpack(asset, &staging.files())
        };
        let commit = if filled.is_ok() { self.catalog.commit(asset) } else { None };
        Obtained::staged(Candidate { commit, ..candidate.clone() }, staging, filled, published_hash(asset))
    }

    pub(super) fn unpack(&self, asset: &Asset, into: &Path) -> Result<Inventory> {
        Ok(self.download_into(&RemoteFile::of_asset(asset, self.catalog)?, into)?.inventory)
    }

    pub(super) fn download_into(&self, remote: &RemoteFile, into: &Path) -> Result<Unpacked> {
        let downloads = self.workspace.downloads();
        Downloader { catalog: self.catalog, progress: self.progress, downloads: &downloads }.unpack(remote, into)
    }

    fn unpack_with_conda(&self, asset: &Asset, staging: &Staging) -> Result<Inventory> {
        // When a damaged build is fetched afresh, a missing client only means that its source is out of reach.
        let client = self.catalog.conda_client().map_err(|error| Error::network(*error.problem).hints(error.hints))?;
        download::require_hash(asset)?;
        let label = format!("fetching {} from {}", download::title(asset), asset.publisher);
        let _spinner = self.progress.meter(&label, Unit::Steps);
        fs_err::remove_dir(staging.files())?;
        client.install(asset, &staging.files())?;
        Ok(Inventory::scan(&staging.files())?)
    }
}

pub(super) fn published_hash(asset: &Asset) -> Check {
    Check::ok(Name::Checksum, Detail::HasPublishedHash { asset: asset.name.clone() })
}
