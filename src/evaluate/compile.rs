//! Compiles a candidate from a release's source archive, or from the user's own tree, archive or git ref.
//!
//! A build is identified by everything that goes into it: the source, the compiler, the targets, the flags and the
//! CPU's features. An interrupted build resumes, and a finished one is not compiled again.

use std::path::{Path, PathBuf};

use super::obtain::{Obtained, Supplier, published_hash};
use super::verdict::RejectReason;
use crate::checks::provenance::{self, Provenance};
use crate::checks::{Check, Detail, Name, Status};
use crate::digest::{Key, Sha256};
use crate::domain::candidate::{Candidate, Expiry, Supply};
use crate::domain::choices::{Choices, SourceChoice};
use crate::error::{Cause, Result};
use crate::fetch::FetchError;
use crate::gfx::Backend;
use crate::host::{self, Host, packages};
use crate::publisher::Tag;
use crate::source::{self, Recipe, Toolchain};
use crate::{archive, text};

pub fn compile(supplier: &Supplier, candidate: &Candidate) -> Result<Obtained> {
    let Supplier { host, choices, workspace, .. } = *supplier;
    let toolchain = match toolchain(host, choices, candidate.backend) {
        Ok(toolchain) => toolchain,
        Err(reason) => return Ok(Obtained::Refused(candidate.clone(), reason)),
    };
    let source_hash = match &candidate.supply {
        Supply::Published(asset) => asset.sha256,
        Supply::OwnSource(SourceChoice::Path(path)) if path.is_file() => Some(Sha256::of_file(path)?),
        _ => None,
    };
    let source_name = source_hash.map_or(candidate.name.clone(), |hash| hash.to_string());
    let folder_key = identity(&source_name, &toolchain, host, choices);
    let mut identified = Candidate { identity: Some(folder_key), ..candidate.clone() };
    if let Supply::OwnSource(SourceChoice::Git { url, reference }) = &candidate.supply {
        if supplier.catalog.client.is_offline && !url.starts_with("file://") {
            return Err(FetchError::Offline(candidate.name.clone()).into());
        }
        let tree = workspace.build_folder(folder_key)?.join("tree");
        let (commit, tag) = check_out(supplier, url, reference.as_deref(), &tree)?;
        identified.identity = Some(identity(&commit, &toolchain, host, choices));
        identified.commit = Some(commit);
        identified.tag = tag;
    }
    // A tree may have been edited since, so only source with a hash or a commit is known to be the same.
    let is_exact = source_hash.is_some() || identified.commit.is_some();
    if candidate.identity.is_none() && is_exact && (supplier.is_known)(&identified) {
        return Ok(Obtained::Known(identified));
    }

    let build_folder = workspace.build_folder(folder_key)?;
    let built = tree(supplier, &identified, &build_folder)
        .and_then(|tree| build(supplier, &identified, &toolchain, &tree, &build_folder));
    let staging = workspace.stage()?;
    let filled = built.and_then(|bin| {
        archive::copy_folder(&bin, &staging.files(), |_| true).map_err(|error| error.about(&candidate.name))
    });
    let checksum = match candidate.asset() {
        Some(asset) => published_hash(asset),
        None => Check::new(Name::Checksum, Status::Skipped, Detail::SourceHasNoHash),
    };
    Obtained::staged(identified, staging, filled, checksum)
}

/// Checks a git ref out into `tree`. Returns its commit, and the tag that the build gets.
fn check_out(supplier: &Supplier, url: &str, reference: Option<&str>, tree: &Path) -> Result<(String, Option<Tag>)> {
    let pull_request = reference.and_then(|name| name.strip_prefix("refs/pull/")?.strip_suffix("/head"));
    if let Some(number) = pull_request {
        let commit = source::checkout(&supplier.catalog.repository(url), reference, tree)?;
        return Ok((commit, format!("pr-{number}").parse().ok()));
    }
    Ok((source::checkout(url, reference, tree)?, reference.and_then(|name| name.parse().ok())))
}

/// Gives a release's source the identity that it would have once it is compiled here, without fetching it. Returns
/// `None` if it cannot be compiled.
pub fn identify_release(candidate: &Candidate, host: &Host, choices: &Choices) -> Option<Candidate> {
    let toolchain = toolchain(host, choices, candidate.backend).ok()?;
    let hash = candidate.asset()?.sha256?;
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

fn identity(source: &str, toolchain: &Toolchain, host: &Host, choices: &Choices) -> Sha256 {
    let mut key = Key::default().with(source).with(toolchain.backend).with_all(&toolchain.targets);
    if let Some(hip) = &toolchain.hip {
        key = key.with(hip.prefix.display()).with(hip.compiler.display()).with(host::stamp(&hip.compiler));
        key = key.with_all(&hip.version).with_all(&hip.flag);
    }
    key.with_all(&choices.cmake_args).with_all(host::cpu_features(&host.root).unwrap_or_default()).finish()
}

/// Returns the folder of the source. An archive is unpacked only once, because new file times would restart the build.
fn tree(supplier: &Supplier, candidate: &Candidate, build_folder: &Path) -> Result<PathBuf> {
    if let Supply::OwnSource(SourceChoice::Path(folder)) = &candidate.supply
        && !folder.is_file()
    {
        return Ok(folder.clone());
    }
    let tree = build_folder.join("tree");
    if tree.exists() {
        return Ok(tree);
    }
    let staging = supplier.workspace.stage()?;
    if let Supply::OwnSource(SourceChoice::Path(file)) = &candidate.supply {
        archive::unpack_file(file, None, &staging.files()).map_err(|error| error.about(&candidate.name))?;
    } else if let Some(asset) = candidate.asset() {
        supplier.unpack(asset, &staging.files())?;
    }
    // The top folder is named after the release, and a path that changes is a miss for ccache.
    let top = source::find_tree(&staging.files()).unwrap_or(staging.files());
    fs_err::rename(top, &tree)?;
    Ok(tree)
}

/// Runs the build, and returns the folder of its programs.
fn build(
    supplier: &Supplier,
    candidate: &Candidate,
    toolchain: &Toolchain,
    tree: &Path,
    build_folder: &Path,
) -> Result<PathBuf> {
    let Supplier { host, choices, progress, .. } = *supplier;
    let jobs = choices.jobs.unwrap_or_else(|| source::default_jobs(host, candidate.backend));
    let log = supplier.workspace.build_log();
    let purpose =
        if candidate.backend == Backend::Rocm { text::list(&toolchain.targets) } else { candidate.backend.to_string() };
    progress.step(&format!(
        "building from source for {purpose} with {jobs} jobs, which can take over an hour of CPU time; \
         it resumes if interrupted"
    ));
    progress.step(&format!("the log is `{}`", log.display()));
    let recipe = Recipe { toolchain, extra_flags: &choices.cmake_args, jobs, log: &log };
    let bin = recipe.build(tree, &build_folder.join("build"), progress)?;

    let is_portable = choices.cmake_args.iter().any(|flag| flag.to_uppercase().ends_with("GGML_NATIVE=OFF"));
    let cpu_features = if is_portable { None } else { host::cpu_features(&host.root) };
    let provenance = Provenance::new(candidate.tag.clone(), candidate.commit.clone(), cpu_features.unwrap_or_default());
    fs_err::write(bin.join(provenance::FILE), provenance.render())?;
    Ok(bin)
}
