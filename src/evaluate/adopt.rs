//! Stages a build that the user names with `install --from`, which may be an archive, a folder or an address.

use std::path::Path;

use super::obtain::{Obtained, Supplier};
use super::workspace::Staging;
use super::{RejectReason, RemoteFile};
use crate::archive::{self, Inventory};
use crate::checks::{Check, Detail, Layout, Name, Parts, Status};
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::fetch::Location;

pub fn adopt(supplier: &Supplier, candidate: &Candidate, path: &Path) -> Result<Obtained> {
    let name = &candidate.name;
    let staging = supplier.workspace.stage()?;
    supplier.progress.working(&format!("copying `{name}`"));
    let (identity, inventory) = if is_archive(path) {
        let unpacked = archive::unpack_file(path, None, &staging.files()).map_err(|error| error.about(name))?;
        (unpacked.sha256, unpacked.inventory)
    } else {
        let inventory = copy_build(path, name, &staging)?;
        (inventory.digest(), inventory)
    };
    let checksum = Check::new(Name::Checksum, Status::Skipped, Detail::NoPublishedHash { actual: identity });
    identify(supplier, candidate, staging, identity, inventory, checksum)
}

fn copy_build(path: &Path, name: &str, staging: &Staging) -> Result<Inventory> {
    let layout = Layout::find(path)?;
    if ["/", "/usr", "/usr/local"].iter().any(|shared| layout.root == Path::new(shared)) {
        let problem = Problem::PartOfSystem { name: name.into(), root: layout.root };
        return Err(Error::usage(problem).hint(Hint::VerifyInPlace));
    }
    let parts = Parts::of(&layout);
    archive::copy_folder(&layout.root, &staging.files(), |inside| parts.includes(inside))
        .map_err(|error| error.about(name))
}

pub fn fetch(supplier: &Supplier, candidate: &Candidate, url: &str, sha256: Sha256) -> Result<Obtained> {
    let staging = supplier.workspace.stage()?;
    let remote = RemoteFile::at(candidate.name.clone(), Location::parse(url, "--from")?, sha256);
    let unpacked = match supplier.download_into(&remote, &staging.files()) {
        Ok(unpacked) => unpacked,
        Err(error) => return Ok(Obtained::Refused(candidate.clone(), RejectReason::of(error)?)),
    };
    let checksum = Check::ok(Name::Checksum, Detail::HasGivenHash);
    identify(supplier, candidate, staging, sha256, unpacked.inventory, checksum)
}

fn identify(
    supplier: &Supplier,
    candidate: &Candidate,
    staging: Staging,
    identity: Sha256,
    inventory: Inventory,
    checksum: Check,
) -> Result<Obtained> {
    let name = &candidate.name;
    let has = Layout::unpacked(&staging.files(), name)?.backends;
    let Some(backend) = supplier.first_usable(&has) else {
        let problem = Problem::NoUsableBackend { name: name.clone() };
        return Err(Error::failed(Cause::SILENT_CPU_FALLBACK, problem).hint(Hint::AddBackendCpu));
    };
    let identified = Candidate { backend, identity: Some(identity), ..candidate.clone() };
    if candidate.identity.is_none() && (supplier.is_known)(&identified) {
        return Ok(Obtained::Known(identified));
    }
    Obtained::staged(identified, staging, Ok(inventory), checksum)
}

/// Returns whether `path` is an archive, and not a folder or the server itself.
pub fn is_archive(path: &Path) -> bool {
    !path.is_dir() && !matches!(&crate::elf::head(path), b"\x7fELF" | [b'#', b'!', ..])
}
