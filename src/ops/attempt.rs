//! One candidate's way from files to the active build.

use std::path::Path;

use super::Session;
use super::acquire::Acquirer;
use super::draft::Draft;
use super::verify;
use crate::archive::{self, Inventory};
use crate::build::{Build, Origin};
use crate::cause::Cause;
use crate::checks::provenance::Provenance;
use crate::checks::{self, Check, Goal, Layout, Name, Proven, Status};
use crate::environment::Plan;
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::publisher::conda::{self, Conda};
use crate::publisher::{Asset, Tag};
use crate::select;
use crate::store::Staging;

pub struct Verdict {
    pub is_installed: bool,
    pub has_downloaded: bool,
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
        let allowed = select::backends(&self.host, &self.choices)?;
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
            let report = checks::validate(layout, &goal, self.context.progress)?;
            let missing = report
                .obstacles()
                .map(|check| &check.missing)
                .find(|missing| crate::packages::remedy(&self.host, missing).is_some());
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

    pub(super) fn activate(&mut self, id: &str, proven: &Proven) -> Result<bool> {
        let mut lost = self.context.store.active().map(|before| before.facts.tools).unwrap_or_default();
        lost.retain(|tool| !proven.facts().tools.contains(tool));
        if !lost.is_empty() {
            self.context
                .progress
                .warn(&format!("this build has no {}; `--require` keeps a tool", crate::text::first_few(&lost, ", ")));
        }
        self.outcome.changed |= self.context.store.activate(&self.lock, id, proven, &self.host, &self.choices)?;
        self.outcome.active = self.context.store.active().ok();
        Ok(true)
    }

    fn unpack_with_conda(&self, asset: &Asset, staging: &Staging) -> Result<Inventory> {
        let client = Conda::find(&self.context.store.conda_cache()).filter(|_| !self.context.catalog.client.is_offline);
        let client = client.ok_or_else(|| {
            Error::network(format!("{} needs the network and a conda client on `PATH`", conda::name()))
        })?;
        asset.sha256.ok_or_else(|| {
            Error::unsupplied(Cause::NO_CHECKSUM, format!("`{}` is published without a SHA-256", asset.name))
        })?;
        let _working = self.context.progress.meter(&asset.name, crate::progress::Unit::Steps);
        fs_err::remove_dir(staging.files())?;
        client.install(asset, &staging.files())?;
        Ok(Inventory::scan(&staging.files())?)
    }
}
