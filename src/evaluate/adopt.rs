//! `install --from ARCHIVE|DIR|URL`.

use std::path::Path;

use super::obtain::{Obtained, Supplier};
use super::workspace::Staging;
use super::{Downloader, RejectReason, RemoteFile};
use crate::archive::{self, Inventory};
use crate::checks::{Check, Layout, Name, Parts, Status};
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::error::{Cause, Error, Hint, Result};
use crate::fetch::Location;

pub fn adopt(supplier: &Supplier, candidate: &Candidate, path: &Path) -> Result<Obtained> {
    let (staging, name) = (supplier.workspace.stage()?, &candidate.name);
    supplier.progress.working(&format!("copying `{name}`"));
    let (identity, files) = if is_archive(path) {
        archive::unpack_file(path, None, &staging.files()).map(|unpacked| (unpacked.sha256, unpacked.inventory))
    } else {
        let layout = Layout::find(path)?;
        if ["/", "/usr", "/usr/local"].iter().any(|shared| layout.root == Path::new(shared)) {
            let root = layout.root.display();
            let message = format!("`{name}` is part of the system's own `{root}`, which cannot be copied as a build");
            return Err(Error::usage(message).hint(Hint::VerifyInPlace));
        }
        let parts = Parts::of(&layout);
        archive::copy_folder(&layout.root, &staging.files(), |inside| parts.includes(inside))
            .map(|files| (files.digest(), files))
    }
    .map_err(|error| error.about(name))?;

    let checksum =
        Check::new(Name::Checksum, Status::Skipped, format!("no published hash to compare with; it is {identity}"));
    identify(supplier, candidate, staging, (identity, files), checksum)
}

pub fn fetch(supplier: &Supplier, candidate: &Candidate, url: &str, sha256: Sha256) -> Result<Obtained> {
    let (staging, remote) =
        (supplier.workspace.stage()?, RemoteFile::at(candidate.name.clone(), Location::parse(url, "--from")?, sha256));
    let downloader = Downloader {
        catalog: supplier.catalog,
        progress: supplier.progress,
        downloads: &supplier.workspace.downloads(),
    };
    match downloader.unpack(&remote, &staging.files()) {
        Ok(unpacked) => identify(
            supplier,
            candidate,
            staging,
            (sha256, unpacked.inventory),
            Check::ok(Name::Checksum, "it has the given SHA-256"),
        ),
        Err(error) => Ok(Obtained::Refused(candidate.clone(), RejectReason::of(error)?)),
    }
}

fn identify(
    supplier: &Supplier,
    candidate: &Candidate,
    staging: Staging,
    (identity, files): (Sha256, Inventory),
    checksum: Check,
) -> Result<Obtained> {
    let name = &candidate.name;
    let has = Layout::unpacked(&staging.files(), name)?.backends;
    let Some(backend) = supplier.first_usable(&has) else {
        let message = format!("`{name}` has no backend that can use this machine's GPU");
        return Err(Error::failed(Cause::SILENT_CPU_FALLBACK, message).hint(Hint::AddBackendCpu));
    };
    let identified = Candidate { backend, identity: Some(identity), ..candidate.clone() };
    if candidate.identity.is_none() && (supplier.is_known)(&identified) {
        return Ok(Obtained::Known(identified));
    }
    Obtained::staged(identified, staging, Ok(files), checksum)
}

/// As opposed to a folder, or to the server itself.
pub fn is_archive(path: &Path) -> bool {
    !path.is_dir() && !matches!(&crate::elf::head(path), b"\x7fELF" | [b'#', b'!', ..])
}
