//! Gets a candidate's files into staging.

use super::build_files::BuildFiles;
use super::download::{Downloader, RemoteFile};
use super::verdict::RejectReason;
use super::workspace::{Staging, Workspace};
use crate::archive::Inventory;
use crate::checks::{Check, Layout, Name, packed};
use crate::container::Engine;
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::domain::choices::Choices;
use crate::error::{Cause, Error, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::progress::{Progress, Unit};
use crate::publisher::{Asset, Catalog, conda};

pub struct Supplier<'a> {
    pub catalog: &'a Catalog,
    pub workspace: &'a Workspace,
    pub host: &'a Host,
    pub choices: &'a Choices,
    /// Those that the user's own files may be taken for, best first.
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
    /// It turned out to be this known one, so there is no need to go on.
    Known(Candidate),
    Refused(Candidate, RejectReason),
}

pub struct StagedBuild {
    /// With all that was learnt on the way.
    pub candidate: Candidate,
    pub staging: Staging,
    pub inventory: Inventory,
    pub files: BuildFiles,
    pub checksum: Check,
}

impl Obtained {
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
        match arranged {
            Ok((inventory, layout)) => Ok(Self::Staged(
                StagedBuild { candidate, staging, inventory, files: BuildFiles::Folder(layout), checksum }.into(),
            )),
            Err(error) => Ok(Self::Refused(candidate, RejectReason::of(error)?)),
        }
    }
}

impl Supplier<'_> {
    /// The best of the allowed backends for a build that `has` these. One that the user has named is taken on trust.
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

    pub(super) fn unpack(&self, asset: &Asset, into: &std::path::Path) -> Result<Inventory> {
        let downloader =
            Downloader { catalog: self.catalog, progress: self.progress, downloads: &self.workspace.downloads() };
        Ok(downloader.unpack(&RemoteFile::of_asset(asset, self.catalog)?, into)?.inventory)
    }

    fn unpack_with_conda(&self, asset: &Asset, staging: &Staging) -> Result<Inventory> {
        // For a fresh copy, a missing client is one more way for the source to be out of reach.
        let client = self.catalog.conda_client().map_err(|error| Error::network(error.message).hints(error.hints))?;
        asset.sha256.ok_or_else(|| {
            Error::unsupplied(Cause::NO_CHECKSUM, format!("`{}` is published without a SHA-256", asset.name))
        })?;
        let _working = self
            .progress
            .meter(&format!("fetching {} from {}", super::download::title(asset), asset.publisher), Unit::Steps);
        fs_err::remove_dir(staging.files())?;
        client.install(asset, &staging.files())?;
        Ok(Inventory::scan(&staging.files())?)
    }
}

pub(super) fn published_hash(asset: &Asset) -> Check {
    Check::ok(Name::Checksum, format!("`{}` has the published SHA-256", asset.name))
}
