//! Turns the active build into a prebuilt that others can install.

use std::path::{Path, PathBuf};

use crate::checks::Layout;
use crate::checks::provenance::{self, Provenance};
use crate::digest::Sha256;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Backend;
use crate::progress::{Progress, Unit};
use crate::publisher::{ARCH, Asset, Kind, PACKED};
use crate::store::{self, Store};
use crate::{archive, evaluate, text};

/// Part of what makes two packs the same bytes.
const ZSTD_LEVEL: i32 = 6;

/// Writes the archive at `to`, or under its usual name if that is a folder.
pub fn pack(store: &Store, to: &Path, progress: &dyn Progress) -> Result<(Asset, PathBuf)> {
    let active = store.active()?;
    let build = &active.build;
    let backend = active.plan.backend;
    let _in_use = store.hold(&build.id);
    let checksum = evaluate::rehash(&store.files(&build.id), store.inventory(&build.id)?)?;
    let Some(files) = store.inventory(&build.id)?.filter(|_| !checksum.blocks()) else {
        return Err(Error::failed(
            Cause::MODIFIED_FILES,
            Problem::DamagedBuild { id: build.id.clone(), differences: checksum.detail.to_string() },
        )
        .hint(Hint::Repair));
    };
    let targets = if backend == Backend::Rocm { active.plan.drives.clone() } else { Vec::new() };
    let named_targets =
        if targets.len() <= 4 { text::join(targets.iter().map(|gfx| format!("-{gfx}")), "") } else { String::new() };
    let name = format!("llama-{}-{backend}{named_targets}-{ARCH}.tar.zst", build.tag);
    let path = if to.is_dir() { to.join(&name) } else { to.into() };

    if path.extension().is_none_or(|extension| extension != "zst" && extension != "tzst") {
        return Err(Error::usage(Problem::WrongPackName { path }).hint(Hint::NamePack));
    }

    let root = store.files(&build.id);
    let cpu = Provenance::read(&Layout::inside(&root)?).map(|own| own.cpu).unwrap_or_default();
    let note = Provenance::new(Some(build.tag.clone()), build.commit.clone(), cpu).render();
    let _working = progress.meter(&format!("packing {}", build.id), Unit::Steps);
    store::replace_with(&path, 0o644, |file| {
        let extra = [(&*build.bin.join(provenance::FILE), note.as_bytes())];
        archive::pack(&root, &files, &extra, zstd::Encoder::new(file, ZSTD_LEVEL)?)?.finish().map(drop)
    })?;
    let asset = Asset {
        publisher: PACKED.into(),
        tag: build.tag.clone(),
        commit: build.commit.clone(),
        name,
        kind: Kind::Prebuilt(backend),
        arch: ARCH.into(),
        targets,
        sha256: Some(Sha256::of_file(&path)?),
        size: Some(fs_err::metadata(&path)?.len()),
    };
    Ok((asset, path))
}
