//! One candidate's way from files to the active build, or to a remembered rejection.

use std::path::Path;

use super::Session;
use super::acquire::Acquirer;
use super::verify;
use crate::archive::{self, Inventory};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::error::{Error, Exit, Result};
use crate::gfx::Backend;
use crate::host::stamp;
use crate::launch::{self, Inherited, Plan};
use crate::publisher::conda::{self, Conda};
use crate::publisher::{Asset, LOCAL, Tag};
use crate::resolve::{self, Provider, SourceChoice};
use crate::store::{Build, Origin, Record, Rejection, Staging};
use crate::validate::provenance::Provenance;
use crate::validate::{self, Check, Goal, Layout, Name, Proven, Report, Status};

/// A build before it has been proven.
pub struct Draft {
    pub publisher: String,
    pub tag: Option<Tag>,
    pub commit: Option<String>,
    /// What to call it in a rejection.
    pub name: String,
    pub origin: Origin,
    pub identity: Sha256,
    pub asset: Option<Asset>,
    pub backend: Backend,
}

pub struct Verdict {
    pub is_installed: bool,
    pub has_downloaded: bool,
}

impl Draft {
    pub fn of(asset: &Asset, backend: Backend) -> Self {
        Self {
            publisher: asset.publisher.clone(),
            tag: Some(asset.tag.clone()),
            commit: asset.commit.clone(),
            name: asset.name.clone(),
            origin: Origin::Prebuilt,
            identity: asset.sha256.unwrap_or_else(|| Sha256::of(&asset.name)),
            asset: Some(asset.clone()),
            backend,
        }
    }

    pub fn local(name: String, origin: Origin, identity: Sha256, backend: Backend) -> Self {
        Self { publisher: LOCAL.into(), tag: None, commit: None, name, origin, identity, asset: None, backend }
    }

    pub fn of_kept(record: &Record) -> Self {
        let Build { id, publisher, tag, commit, origin, identity, asset, .. } = record.build.clone();
        let name = asset.as_ref().map_or(id, |asset| asset.name.clone());
        Self { publisher, tag: Some(tag), commit, name, origin, identity, asset, backend: record.plan.backend }
    }

    pub fn rejection(&self, cause: Cause, detail: String) -> Rejection {
        Rejection {
            publisher: self.publisher.clone(),
            tag: self.tag.clone().unwrap_or(Tag::of_build(None)),
            asset: self.name.clone(),
            cause,
            detail,
        }
    }
}

impl Session<'_> {
    pub(super) fn try_prebuilt(&mut self, asset: &Asset, backend: Backend) -> Result<Verdict> {
        let mut draft = Draft::of(asset, backend);
        if let Some(is_installed) = self.settle_without_fetching(&draft)? {
            return Ok(Verdict { is_installed, has_downloaded: false });
        }
        let context = self.context;
        context.progress.step(&format!("trying {} {} ({backend})", asset.publisher, asset.tag));
        let staging = context.store.stage(&self.lock)?;
        let downloads = context.store.downloads();
        let acquirer = Acquirer { catalog: context.catalog, progress: context.progress, downloads: &downloads };
        let files = if asset.publisher == conda::name() {
            self.unpack_with_conda(asset, &staging)
        } else {
            acquirer.unpack(asset, &staging.files())
        };
        let Some(files) = self.unless_refused(&draft, files)? else {
            return Ok(Verdict { is_installed: false, has_downloaded: asset.sha256.is_some() });
        };
        draft.commit = context.catalog.commit(asset);
        let checksum = Check::ok(Name::Checksum, format!("`{}` has the published SHA-256", asset.name));
        Ok(Verdict { is_installed: self.prove_and_activate(draft, staging, files, checksum)?, has_downloaded: true })
    }

    /// `install --from ARCHIVE|DIR`.
    pub(super) fn adopt(&mut self, path: &Path) -> Result<bool> {
        let staging = self.context.store.stage(&self.lock)?;
        let name = path.display().to_string();
        self.context.progress.step(&format!("copying `{name}`"));
        let (identity, files) = if verify::is_archive(path) {
            archive::unpack_file(path, None, &staging.files()).map(|unpacked| (unpacked.sha256, unpacked.inventory))
        } else {
            let layout = Layout::find(path)?;
            if ["/", "/usr", "/usr/local"].iter().any(|shared| layout.root == Path::new(shared)) {
                return Err(Error::usage(format!(
                    "`{name}` is part of the system's own `{}`, which cannot be copied as a build",
                    layout.root.display()
                ))
                .hint("`gfxup verify` checks it where it is"));
            }
            // Of a prefix, the sources and objects that may lie beside these are left behind.
            let parts = ["bin", "lib", "lib64", ".kpack", "share", "etc", "ssl", "conda-meta"];
            let is_wanted =
                |inside: &Path| layout.root == layout.bin() || parts.iter().any(|part| inside.starts_with(part));
            archive::copy_folder(&layout.root, &staging.files(), is_wanted).map(|files| (files.digest(), files))
        }
        .map_err(|error| error.about(&name))?;

        let has = Layout::inside(&staging.files())
            .map_err(|error| Error { message: format!("`{name}` holds no `llama-server`"), ..error })?
            .backends;
        let allowed = resolve::backends(&self.host, &self.choices)?;
        let is_usable =
            |backend: &&Backend| has.contains(backend) || **backend == Backend::Cpu || self.choices.backend.is_some();
        let Some(&backend) = allowed.iter().find(is_usable) else {
            return Err(Error::failed(
                Cause::SILENT_CPU_FALLBACK,
                format!("`{name}` has no backend that can use this machine's GPU"),
            )
            .hint("to run it on the CPU, add `--backend cpu`"));
        };
        let draft = Draft::local(name, Origin::Adopted, identity, backend);
        if let Some(kept) = self.kept_copy(&draft)
            && self.reuse(&kept)?
        {
            return Ok(true);
        }
        let checksum =
            Check::new(Name::Checksum, Status::Skipped, format!("no published hash to compare with; it is {identity}"));
        self.prove_and_activate(draft, staging, files, checksum)
    }

    /// Decides by a kept copy or an earlier verdict. `None` means that the files are needed.
    pub(super) fn settle_without_fetching(&mut self, draft: &Draft) -> Result<Option<bool>> {
        if let Some(kept) = self.kept_copy(draft)
            && self.reuse(&kept)?
        {
            return Ok(Some(true));
        }
        if self.failed.contains(&(draft.identity, draft.backend)) {
            return Ok(Some(false));
        }
        let keys = [true, false].map(|is_about_libraries| self.rejection_key(draft, is_about_libraries));
        let remembered = self.context.store.state()?.rejections.into_iter().find(|(key, _)| keys.contains(key));
        let Some((_, rejection)) = remembered.filter(|_| !self.context.retries_rejected) else { return Ok(None) };
        self.reject(Rejection {
            detail: format!("{} (found earlier; `--retry-rejected` tries again)", rejection.detail),
            ..rejection
        });
        Ok(Some(false))
    }

    /// Whether a kept build is one that the choices could have led to.
    pub(super) fn suits(&self, record: &Record) -> bool {
        let (choices, build) = (&self.choices, &record.build);
        let is_of_source = match &choices.source {
            SourceChoice::Fallback => true,
            SourceChoice::Never => build.origin != Origin::Source,
            _ => {
                build.origin == Origin::Source
                    && build.choices.source == choices.without_secrets().source
                    && build.choices.cmake_args == choices.cmake_args
            }
        };
        let is_of_provider = match &choices.from {
            Some(Provider::Path(_)) => build.choices.from == choices.from,
            _ => choices.allows_publisher(&build.publisher),
        };
        is_of_source
            && is_of_provider
            && resolve::backends(&self.host, choices).is_ok_and(|allowed| allowed.contains(&record.plan.backend))
            && choices.tag.as_ref().is_none_or(|tag| *tag == build.tag)
            && choices
                .locked
                .as_ref()
                .is_none_or(|locked| locked.iter().any(|asset| asset.sha256 == Some(build.identity)))
            && choices.require.iter().all(|wanted| record.facts.provides(wanted))
    }

    /// Rehashes and re-proves a kept build, and activates it if it passes.
    pub(super) fn reuse(&mut self, record: &Record) -> Result<bool> {
        let (store, id, draft) = (self.context.store, &record.build.id, Draft::of_kept(record));
        if self.damaged.contains(id) || self.failed.contains(&(draft.identity, draft.backend)) {
            return Ok(false);
        }
        self.context.progress.step(&format!("checking the kept build {id}"));
        self.outcome.changed |= store.mend_receipt(&self.lock, id)?;
        let checksum = verify::rehash(store, id)?;
        if checksum.blocks {
            self.context.progress.warn(&format!("build {id} is damaged: {}", checksum.detail));
            self.damaged.push(id.clone());
            return Ok(false);
        }
        let Some(proven) = self.prove(&draft, &Layout::inside(&store.files(id))?, Some(&record.plan), checksum)? else {
            return Ok(false);
        };
        self.activate(id, &proven)
    }

    pub(super) fn prove_and_activate(
        &mut self,
        draft: Draft,
        staging: Staging,
        files: Inventory,
        checksum: Check,
    ) -> Result<bool> {
        let layout = Layout::inside(&staging.files())
            .map_err(|error| Error { message: format!("`{}` holds no `llama-server`", draft.name), ..error });
        let Some(layout) = self.unless_refused(&draft, layout)? else { return Ok(false) };
        let Some(proven) = self.prove(&draft, &layout, None, checksum)? else { return Ok(false) };
        let (provenance, facts) = (Provenance::read(&layout), proven.facts());
        let build = Build {
            id: String::new(),
            tag: draft.tag.or_else(|| provenance.as_ref()?.tag.clone()).unwrap_or(Tag::of_build(facts.number)),
            commit: draft.commit.or_else(|| provenance?.commit).or(facts.commit.clone()),
            publisher: draft.publisher,
            origin: draft.origin,
            identity: draft.identity,
            asset: draft.asset,
            bin: layout.relative(layout.bin()),
            choices: self.choices.without_secrets(),
        };
        // Gone before the flush, an archive need never reach the disk.
        self.context.store.clear_downloads(&self.lock, &self.wanted_downloads);
        let id = self.context.store.commit(&self.lock, staging, build, files, &proven, &self.host)?;
        // A fresh copy of a deleted build gets the id that is active already.
        self.outcome.changed |= self.context.store.active_id().as_ref() == Some(&id);
        self.activate(&id, &proven)
    }

    /// Runs the checks, getting missing packages if it may. A failure is noted and remembered.
    pub(super) fn prove(
        &mut self,
        draft: &Draft,
        layout: &Layout,
        preferred: Option<&Plan>,
        checksum: Check,
    ) -> Result<Option<Proven>> {
        let (report, awaits_packages) = loop {
            let goal = Goal { preferred: preferred.cloned(), ..self.choices.goal(&self.host, draft.backend) };
            let report = validate::validate(layout, &goal, self.context.progress)?;
            let missing = report
                .obstacles()
                .map(|check| &check.missing)
                .find(|missing| crate::deps::remedy(&self.host, missing).is_some());
            match missing.filter(|_| report.proven.is_none()).cloned() {
                Some(missing) if self.get_packages(&missing, &report.detail(), report.cause())? => {}
                missing => break (report, missing.is_some()),
            }
        };
        let keeps_old_checks = report.proven.is_none() && self.outcome.active.is_some();
        if !keeps_old_checks {
            self.outcome.checks = [vec![checksum], report.checks.clone()].concat();
        }
        if report.proven.is_none() {
            self.condemn(draft, &report, awaits_packages)?;
        }
        Ok(report.proven)
    }

    fn condemn(&mut self, draft: &Draft, report: &Report, awaits_packages: bool) -> Result<()> {
        if let Some(check) = report.undecided() {
            // No verdict on the build, and no reason to think that another gigabyte would get one.
            self.wanted_downloads.push(draft.identity);
            let (cause, message) = (
                check.cause.clone().unwrap_or(Cause::UNKNOWN),
                format!("`{}` could not be proven: {}", draft.name, check.detail),
            );
            return Err(match check.name {
                _ if cause == Cause::OUT_OF_VRAM => {
                    Error::needs_user(cause, message).hint("free some GPU memory, then try again")
                }
                Name::Features => Error::failed(cause, message).hint("drop `--require` to take it as it is"),
                _ => Error::failed(cause, message).hint("to accept it unproven, run `gfxup install --proof start`"),
            });
        }
        self.failed.push((draft.identity, draft.backend));
        let rejection = draft.rejection(report.cause(), report.detail());
        if awaits_packages {
            // The next run can try again without downloading.
            self.wanted_downloads.push(draft.identity);
            self.reject(rejection);
            return Ok(());
        }
        self.reject_for_good(draft, rejection)
    }

    pub(super) fn activate(&mut self, id: &str, proven: &Proven) -> Result<bool> {
        self.outcome.changed |= self.context.store.activate(&self.lock, id, proven, &self.host, &self.choices)?;
        self.outcome.active = self.context.store.active().ok();
        Ok(true)
    }

    /// Turns an error that is the candidate's own fault into a rejection.
    pub(super) fn unless_refused<T>(&mut self, draft: &Draft, result: Result<T>) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.exit != Exit::NotWorking => return Err(error),
            Err(error) => error,
        };
        self.instruct(error.instructions);
        let rejection = draft.rejection(error.cause.clone(), error.message);
        // What went wrong on the way here says nothing of the published file.
        if [Cause::CHECKSUM_MISMATCH, Cause::NO_CANDIDATE, Cause::NO_CHECKSUM].contains(&error.cause) {
            self.reject(rejection);
        } else {
            self.reject_for_good(draft, rejection)?;
        }
        Ok(None)
    }

    pub(super) fn reject(&mut self, rejection: Rejection) {
        let what = if rejection.asset.is_empty() || rejection.publisher == LOCAL {
            &rejection.asset
        } else {
            rejection.tag.as_str()
        };
        self.context.progress.warn(&format!(
            "rejected {} ({}): {}",
            format!("{} {what}", rejection.publisher).trim(),
            rejection.cause,
            rejection.detail
        ));
        self.outcome.rejected.push(rejection);
    }

    fn reject_for_good(&mut self, draft: &Draft, rejection: Rejection) -> Result<()> {
        let is_about_libraries =
            [Cause::MISSING_LIBRARY, Cause::SYMBOL_MISMATCH, Cause::GLIBC_TOO_OLD, Cause::BUILD_FAILED]
                .contains(&rejection.cause);
        let key = self.rejection_key(draft, is_about_libraries);
        self.reject(rejection.clone());
        self.context.store.clear_downloads(&self.lock, &self.wanted_downloads);
        self.context.store.change_state(&self.lock, |state| state.remember(key, rejection))
    }

    /// Covers all that bore on a verdict, so that a change in any of it earns another try.
    fn rejection_key(&self, draft: &Draft, is_about_libraries: bool) -> Sha256 {
        let (goal, user) = (self.choices.goal(&self.host, draft.backend), Inherited::for_proof());
        let libraries =
            is_about_libraries.then(|| (stamp("/etc/ld.so.cache".as_ref()), user.get(launch::LIBRARY_PATH)));
        let settings = (user.get(launch::VULKAN_MASK), launch::VULKAN_DRIVER_CHOICE.map(|name| user.get(name)));
        let asked = format!(
            "{:?} {:?} {:?} {:?} {:?}",
            goal.backend,
            self.host.topology.select(&goal.gpus),
            goal.targets,
            goal.require,
            goal.proof
        );
        Sha256::of(format!(
            "{} {} {} {asked} {libraries:?} {settings:?}",
            env!("CARGO_PKG_VERSION"),
            draft.identity,
            self.host.fingerprint()
        ))
    }

    fn kept_copy(&self, draft: &Draft) -> Option<Record> {
        let is_copy = |kept: &Record| {
            kept.build.identity == draft.identity
                && kept.plan.backend == draft.backend
                && !self.damaged.contains(&kept.build.id)
        };
        self.context.store.kept().into_iter().find(is_copy)
    }

    fn unpack_with_conda(&self, asset: &Asset, staging: &Staging) -> Result<Inventory> {
        let client = Conda::find(&self.context.store.conda_cache()).filter(|_| !self.context.catalog.client.is_offline);
        let client = client.ok_or_else(|| {
            Error::needs_user(
                Cause::NETWORK,
                format!("{} needs the network and a conda client on `PATH`", conda::name()),
            )
        })?;
        asset.sha256.ok_or_else(|| {
            Error::failed(Cause::NO_CHECKSUM, format!("`{}` is published without a SHA-256", asset.name))
        })?;
        let _working = self.context.progress.meter(&asset.name, crate::progress::Unit::Steps);
        fs_err::remove_dir(staging.files())?;
        client.install(asset, &staging.files())?;
        Ok(Inventory::scan(&staging.files())?)
    }
}
