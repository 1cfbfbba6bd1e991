//! `install --from ARCHIVE|DIR`.

use std::path::Path;

use super::obtain::{Obtained, Supplier};
use crate::archive;
use crate::candidate::Candidate;
use crate::cause::Cause;
use crate::checks::{Check, Layout, Name, Parts, Status};
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::hint::Hint;

pub fn adopt(supplier: &Supplier, candidate: &Candidate, path: &Path) -> Result<Obtained> {
    let (staging, name) = (supplier.workspace.stage()?, &candidate.name);
    supplier.progress.step(&format!("copying `{name}`"));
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

    let has = Layout::unpacked(&staging.files(), name)?.backends;
    let is_usable =
        |backend: &&Backend| has.contains(backend) || **backend == Backend::Cpu || supplier.choices.backend.is_some();
    let Some(&backend) = supplier.backends.iter().find(is_usable) else {
        let message = format!("`{name}` has no backend that can use this machine's GPU");
        return Err(Error::failed(Cause::SILENT_CPU_FALLBACK, message).hint(Hint::AddBackendCpu));
    };
    let identified = Candidate { backend, identity: Some(identity), ..candidate.clone() };
    if candidate.identity.is_none() && (supplier.is_known)(&identified) {
        return Ok(Obtained::Known(identified));
    }
    let checksum =
        Check::new(Name::Checksum, Status::Skipped, format!("no published hash to compare with; it is {identity}"));
    Obtained::staged(identified, staging, Ok(files), checksum)
}

/// As opposed to a folder, or to the server itself.
pub fn is_archive(path: &Path) -> bool {
    !path.is_dir() && !matches!(&crate::elf::head(path), b"\x7fELF" | [b'#', b'!', ..])
}
