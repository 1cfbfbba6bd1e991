//! The source rung: from a release's source archive, or from the user's own tree, archive or git ref.

use std::path::{Path, PathBuf};

use super::Session;
use super::acquire::Acquirer;
use super::draft::Draft;
use crate::archive;
use crate::build::Origin;
use crate::cause::Cause;
use crate::checks::provenance::{self, Provenance};
use crate::checks::{Check, Name, Status};
use crate::choices::SourceChoice;
use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::publisher::Asset;
use crate::source::{self, Recipe, Toolchain};
use crate::{host, packages, text};

impl Session<'_> {
    pub(super) fn compile_release(&mut self, asset: &Asset, backend: Backend) -> Result<bool> {
        let draft = Draft { origin: Origin::Source, ..Draft::of(asset, backend) };
        let Some(toolchain) = self.toolchain(&draft)? else { return Ok(false) };
        let draft = Draft { identity: self.identity(&draft.identity.to_string(), &toolchain), ..draft };
        if let Some(is_installed) = self.settle_without_fetching(&draft)? {
            return Ok(is_installed);
        }
        let (context, downloads) = (self.context, self.context.store.downloads());
        let acquirer = Acquirer { catalog: context.catalog, progress: context.progress, downloads: &downloads };
        let bench = self.bench(draft.identity)?;
        let tree = self.unpack_once(&bench, |into| acquirer.unpack(asset, into).map(drop));
        let Some(tree) = self.unless_refused(&draft, tree)? else { return Ok(false) };
        let checksum = Check::ok(Name::Checksum, format!("`{}` has the published SHA-256", asset.name));
        self.compile(draft, &toolchain, &tree, &bench, checksum)
    }

    pub(super) fn compile_own(&mut self, choice: &SourceChoice, backend: Backend) -> Result<bool> {
        let name = match self.choices.without_secrets().source {
            SourceChoice::Git { url, reference } => format!("{url}#{}", reference.as_deref().unwrap_or("HEAD")),
            SourceChoice::Path(path) => path.display().to_string(),
            _ => String::new(),
        };
        let mut draft = Draft::local(name.clone(), Origin::Source, Sha256::of(&name), backend);
        let Some(toolchain) = self.toolchain(&draft)? else { return Ok(false) };
        let archive = if let SourceChoice::Path(path) = choice {
            path.is_file().then(|| Sha256::of_file(path)).transpose()?
        } else {
            None
        };
        draft.identity = self.identity(&archive.map_or(name.clone(), |hash| hash.to_string()), &toolchain);
        let bench = self.bench(draft.identity)?;
        let tree = match choice {
            SourceChoice::Git { url, reference } => {
                if self.context.catalog.client.is_offline && !url.starts_with("file://") {
                    return Err(crate::fetch::Failure::Offline(name).into());
                }
                let commit = source::checkout(url, reference.as_deref(), &bench.join("tree"))?;
                (draft.identity, draft.commit) = (self.identity(&commit, &toolchain), Some(commit));
                draft.tag = reference.as_ref().and_then(|reference| reference.parse().ok());
                bench.join("tree")
            }
            SourceChoice::Path(path) if archive.is_some() => self.unpack_once(&bench, |into| {
                archive::unpack_file(path, archive, into).map(drop).map_err(|error| error.about(&name))
            })?,
            SourceChoice::Path(path) => path.clone(),
            _ => return Ok(false),
        };
        // A tree may have been edited since, so only what has a hash or a commit is known to be the same.
        if (archive.is_some() || draft.commit.is_some())
            && let Some(is_installed) = self.settle_without_fetching(&draft)?
        {
            return Ok(is_installed);
        }
        self.compile(
            draft,
            &toolchain,
            &tree,
            &bench,
            Check::new(Name::Checksum, Status::Skipped, "your own source has no published hash"),
        )
    }

    fn compile(
        &mut self,
        draft: Draft,
        toolchain: &Toolchain,
        tree: &Path,
        bench: &Path,
        checksum: Check,
    ) -> Result<bool> {
        let (store, progress) = (self.context.store, self.context.progress);
        let jobs = self.choices.jobs.unwrap_or_else(|| source::default_jobs(&self.host, draft.backend));
        let purpose =
            if draft.backend == Backend::Rocm { text::list(&toolchain.targets) } else { draft.backend.to_string() };
        progress.step(&format!("building from source for {purpose} with {jobs} jobs, which can take over an hour of CPU time; it resumes if interrupted"));
        progress.step(&format!("the log is `{}`", store.build_log().display()));
        let recipe = Recipe { toolchain, extra_flags: &self.choices.cmake_args, jobs, log: &store.build_log() };
        let built = recipe.build(tree, &bench.join("build"), progress);
        let Some(bin) = self.unless_refused(&draft, built)? else { return Ok(false) };

        let is_portable = self.choices.cmake_args.iter().any(|flag| flag.to_uppercase().ends_with("GGML_NATIVE=OFF"));
        let cpu = host::cpu_features(&self.host.root).filter(|_| !is_portable).unwrap_or_default();
        fs_err::write(
            bin.join(provenance::FILE),
            Provenance::new(draft.tag.clone(), draft.commit.clone(), cpu).render(),
        )?;
        let staging = store.stage(&self.lock)?;
        let files = archive::copy_folder(&bin, &staging.files(), |_| true).map_err(|error| error.about(&draft.name))?;
        let is_installed = self.prove_and_activate(draft, staging, files, checksum)?;
        if is_installed {
            store.clear_workshop(&self.lock, None);
        }
        Ok(is_installed)
    }

    /// The toolchain, once any missing packages are there; else the rung is rejected with what it lacks.
    fn toolchain(&mut self, draft: &Draft) -> Result<Option<Toolchain>> {
        let needs_git = matches!(self.choices.source, SourceChoice::Git { .. });
        loop {
            let targets = self.choices.goal(&self.host, draft.backend).targets;
            let lacks_git = needs_git && which::which("git").is_err();
            let mut lack = match Toolchain::find(&self.host, draft.backend, &targets) {
                Ok(toolchain) if !lacks_git => return Ok(Some(toolchain)),
                found => found.err().unwrap_or_default(),
            };
            if lacks_git {
                lack.reasons.push("git is missing".into());
                lack.missing.push(packages::GIT.into());
            }
            let why = format!("it cannot be built from source: {}", lack.reasons.join("; "));
            if !lack.hints.is_empty() || !self.get_packages(&lack.missing, &why, Cause::MISSING_TOOLCHAIN)? {
                self.needs_user.get_or_insert(Cause::MISSING_TOOLCHAIN);
                self.instruct(
                    lack.hints
                        .into_iter()
                        .chain(packages::remedy(&self.host, &lack.missing).into_iter().flat_map(|remedy| remedy.hints)),
                );
                self.reject(draft.rejection(Cause::MISSING_TOOLCHAIN, why));
                return Ok(None);
            }
        }
    }

    /// Everything that goes into a build.
    fn identity(&self, source: &str, toolchain: &Toolchain) -> Sha256 {
        let compiler = toolchain.hip.as_ref().map(|hip| host::stamp(&hip.compiler));
        Sha256::of(format!(
            "{source} {toolchain:?} {compiler:?} {:?} {:?}",
            self.choices.cmake_args,
            host::cpu_features(&self.host.root)
        ))
    }

    /// The folder that this build is made in. Only one unfinished build is kept.
    fn bench(&self, identity: Sha256) -> Result<PathBuf> {
        let store = self.context.store;
        store.clear_workshop(&self.lock, Some(identity));
        let bench = store.workshop().join(identity.to_string());
        fs_err::create_dir_all(&bench)?;
        Ok(bench)
    }

    /// Unpacking again would give every file a new time, and so restart the build.
    fn unpack_once(&self, bench: &Path, unpack: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf, Error> {
        let tree = bench.join("tree");
        if !tree.exists() {
            let staging = self.context.store.stage(&self.lock)?;
            unpack(&staging.files())?;
            fs_err::rename(staging.files(), &tree)?;
        }
        Ok(tree)
    }
}
