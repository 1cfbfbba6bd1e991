//! The source rung: from a release's source archive, or from the user's own tree, archive or git ref.

use std::path::{Path, PathBuf};

use super::obtain::{Obtained, Supplier, published_hash};
use super::verdict::RejectReason;
use crate::checks::provenance::{self, Provenance};
use crate::checks::{Check, Name, Status};
use crate::digest::{Key, Sha256};
use crate::domain::candidate::{Candidate, Expiry, Supply};
use crate::domain::choices::{Choices, SourceChoice};
use crate::error::{Cause, Result};
use crate::fetch::FetchError;
use crate::gfx::Backend;
use crate::host::{self, Host, packages};
use crate::source::{self, Recipe, Toolchain};
use crate::{archive, text};

pub fn compile(supplier: &Supplier, candidate: &Candidate) -> Result<Obtained> {
    let Supplier { host, choices, workspace, .. } = *supplier;
    let toolchain = match toolchain(host, choices, candidate.backend) {
        Ok(toolchain) => toolchain,
        Err(reason) => return Ok(Obtained::Refused(candidate.clone(), reason)),
    };
    let identity = |source: &str| identity(source, &toolchain, host, choices);
    let hash = match &candidate.supply {
        Supply::Published(asset) => asset.sha256,
        Supply::OwnSource(SourceChoice::Path(path)) if path.is_file() => Some(Sha256::of_file(path)?),
        _ => None,
    };
    let place = identity(&hash.map_or(candidate.name.clone(), |hash| hash.to_string()));
    let mut identified = Candidate { identity: Some(place), ..candidate.clone() };
    if let Supply::OwnSource(SourceChoice::Git { url, reference }) = &candidate.supply {
        if supplier.catalog.client.is_offline && !url.starts_with("file://") {
            return Err(FetchError::Offline(candidate.name.clone()).into());
        }
        let pull_request = reference.as_deref().and_then(|name| name.strip_prefix("refs/pull/")?.strip_suffix("/head"));
        let url = &pull_request.map_or(url.clone(), |_| supplier.catalog.repository(url));
        let commit = source::checkout(url, reference.as_deref(), &workspace.build_folder(place)?.join("tree"))?;
        (identified.identity, identified.commit) = (Some(identity(&commit)), Some(commit));
        identified.tag =
            pull_request.map(|number| format!("pr-{number}")).or(reference.clone()).and_then(|name| name.parse().ok());
    }
    // A tree may have been edited since, so only what has a hash or a commit is known to be the same.
    if candidate.identity.is_none()
        && (hash.is_some() || identified.commit.is_some())
        && (supplier.is_known)(&identified)
    {
        return Ok(Obtained::Known(identified));
    }
    let build_folder = workspace.build_folder(place)?;
    let built = tree(supplier, &identified, &build_folder)
        .and_then(|tree| build(supplier, &identified, &toolchain, &tree, &build_folder));
    let staging = workspace.stage()?;
    let filled = built.and_then(|bin| {
        archive::copy_folder(&bin, &staging.files(), |_| true).map_err(|error| error.about(&candidate.name))
    });
    let unpublished = || Check::new(Name::Checksum, Status::Skipped, "your own source has no published hash");
    Obtained::staged(identified, staging, filled, candidate.asset().map_or_else(unpublished, published_hash))
}

/// What a release's source would become here, without fetching it; `None` if it cannot be compiled.
pub fn identify_release(candidate: &Candidate, host: &Host, choices: &Choices) -> Option<Candidate> {
    let (toolchain, hash) = (toolchain(host, choices, candidate.backend).ok()?, candidate.asset()?.sha256?);
    Some(Candidate { identity: Some(identity(&hash.to_string(), &toolchain, host, choices)), ..candidate.clone() })
}

fn toolchain(host: &Host, choices: &Choices, backend: Backend) -> Result<Toolchain, RejectReason> {
    let lacks_git = matches!(choices.source, SourceChoice::Git { .. }) && which::which("git").is_err();
    let mut lack = match Toolchain::find(host, backend, &choices.scope(host, backend).targets) {
        Ok(toolchain) if !lacks_git => return Ok(toolchain),
        found => found.err().unwrap_or_default(),
    };
    if lacks_git {
        lack.reasons.push("git is missing".into());
        lack.missing.push(packages::GIT.into());
    }
    let detail = format!("it cannot be built from source: {}", lack.reasons.join("; "));
    Err(RejectReason {
        expiry: Expiry::ThisRun,
        missing: lack.missing,
        hints: lack.hints,
        ..RejectReason::new(Cause::MISSING_TOOLCHAIN, detail)
    })
}

/// Everything that goes into a build.
fn identity(source: &str, toolchain: &Toolchain, host: &Host, choices: &Choices) -> Sha256 {
    let key = Key::default().with(source).with(toolchain.backend).with_all(&toolchain.targets);
    let key = toolchain.hip.iter().fold(key, |key, hip| {
        let compiler = key.with(hip.prefix.display()).with(hip.compiler.display()).with(host::stamp(&hip.compiler));
        compiler.with_all(&hip.version).with_all(&hip.flag)
    });
    key.with_all(&choices.cmake_args).with_all(host::cpu_features(&host.root).unwrap_or_default()).finish()
}

/// An archive is unpacked once, since doing it again would give every file a new time and so restart the build.
fn tree(supplier: &Supplier, candidate: &Candidate, build_folder: &Path) -> Result<PathBuf> {
    let tree = build_folder.join("tree");
    let own = if let Supply::OwnSource(SourceChoice::Path(path)) = &candidate.supply { Some(path) } else { None };
    if let Some(folder) = own.filter(|path| !path.is_file()) {
        return Ok(folder.clone());
    }
    if !tree.exists() {
        let staging = supplier.workspace.stage()?;
        own.map(|file| archive::unpack_file(file, None, &staging.files()))
            .transpose()
            .map_err(|error| error.about(&candidate.name))?;
        candidate.asset().map(|asset| supplier.unpack(asset, &staging.files())).transpose()?;
        // The top folder is named after the release, and a path that changes is a miss for ccache.
        let top = source::find_tree(&staging.files()).unwrap_or(staging.files());
        fs_err::rename(top, &tree)?;
    }
    Ok(tree)
}

/// Returns the folder of the programs.
fn build(
    supplier: &Supplier,
    candidate: &Candidate,
    toolchain: &Toolchain,
    tree: &Path,
    build_folder: &Path,
) -> Result<PathBuf> {
    let Supplier { host, choices, progress, .. } = *supplier;
    let (jobs, log) =
        (choices.jobs.unwrap_or_else(|| source::default_jobs(host, candidate.backend)), supplier.workspace.build_log());
    let purpose =
        if candidate.backend == Backend::Rocm { text::list(&toolchain.targets) } else { candidate.backend.to_string() };
    progress.step(&format!("building from source for {purpose} with {jobs} jobs, which can take over an hour of CPU time; it resumes if interrupted"));
    progress.step(&format!("the log is `{}`", log.display()));
    let bin = Recipe { toolchain, extra_flags: &choices.cmake_args, jobs, log: &log }.build(
        tree,
        &build_folder.join("build"),
        progress,
    )?;
    let is_portable = choices.cmake_args.iter().any(|flag| flag.to_uppercase().ends_with("GGML_NATIVE=OFF"));
    let cpu = host::cpu_features(&host.root).filter(|_| !is_portable).unwrap_or_default();
    fs_err::write(
        bin.join(provenance::FILE),
        Provenance::new(candidate.tag.clone(), candidate.commit.clone(), cpu).render(),
    )?;
    Ok(bin)
}
