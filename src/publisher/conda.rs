//! conda-forge, through a client that the user already has. The client checks each package's SHA-256.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;

use super::{ARCH, Asset, Kind, Tag};
use crate::digest::Sha256;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Backend;
use crate::manifests::publishers::PUBLISHERS;
use crate::process::{Deadline, Supervised};
use crate::text;

pub fn name() -> &'static str {
    &PUBLISHERS.conda.channel
}

pub struct Conda {
    program: PathBuf,
    /// A package cache of our own. Files are hard-linked from it, so sharing the user's would share damage too.
    cache: PathBuf,
}

#[derive(Deserialize)]
struct Transaction {
    actions: Actions,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct Actions {
    #[serde(default)]
    fetch: Vec<Package>,
    #[serde(default)]
    link: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    build: Option<String>,
    build_string: Option<String>,
    sha256: Option<Sha256>,
    size: Option<u64>,
}

/// With `--json`, micromamba words a failure in this, and leaves it empty under `--quiet`.
#[derive(Deserialize)]
struct Report {
    log_history: Vec<Logged>,
}

#[derive(Deserialize)]
struct Logged {
    message: String,
}

impl Conda {
    pub fn find(cache: &Path) -> Option<Self> {
        let program = PUBLISHERS.conda.clients.iter().find_map(|client| which::which(client).ok())?;
        Some(Self { program, cache: cache.into() })
    }

    /// What the client would install for `tag`, or the newest. The size counts its dependencies.
    pub fn resolve(&self, tag: Option<&Tag>, backend: Backend) -> Result<Option<Asset>> {
        let conda = &PUBLISHERS.conda;
        let version = match tag {
            None => "*".into(),
            Some(tag) if *tag == Tag::of_build(tag.number()) => tag.number().unwrap_or_default().to_string(),
            Some(_) => return Ok(None),
        };
        let spec = format!("{}={version}={}", conda.package, conda.build);
        let answer = match self.create(&self.cache.join("plan"), &spec, &["--dry-run", "--json"]) {
            Err(error) if error.cause == Cause::NO_CANDIDATE => return Ok(None),
            answer => answer?,
        };
        let json = answer.get(answer.find('{').unwrap_or(0)..).unwrap_or_default();
        let Actions { fetch, link } =
            serde_json::from_str::<Transaction>(json).map_err(|error| self.failure(&error.to_string()))?.actions;
        let size = fetch.iter().map(|package| package.size).sum::<Option<u64>>().filter(|size| *size > 0);
        Ok(fetch.into_iter().chain(link).find(|package| package.name == conda.package).and_then(|package| {
            let build = package.build.or(package.build_string)?;
            Some(Asset {
                publisher: name().into(),
                tag: package.version.parse().ok()?,
                commit: None,
                name: Some(format!("{}-{}-{build}.conda", package.name, package.version))
                    .filter(|name| text::is_plain_name(name))?,
                kind: Kind::Prebuilt(backend),
                arch: ARCH.into(),
                targets: Vec::new(),
                sha256: package.sha256,
                size,
            })
        }))
    }

    /// Makes an environment at `prefix`, which must not exist, and checks that it holds the package that was resolved.
    pub fn install(&self, asset: &Asset, prefix: &Path) -> Result<()> {
        let stem = asset.name.trim_end_matches(".conda");
        let mut parts: Vec<_> = stem.rsplitn(3, '-').collect();
        parts.reverse();
        let created = self.create(prefix, &parts.join("="), &["--quiet"]);
        self.empty_cache();
        created?;
        let record: Package = super::listing::json(&fs_err::read(prefix.join(format!("conda-meta/{stem}.json")))?)
            .map_err(|error| self.failure(&error))?;
        if record.sha256 != asset.sha256 {
            return Err(Error::unsupplied(
                Cause::CHECKSUM_MISMATCH,
                Problem::ChangedWhileInstalling { asset: asset.name.clone() },
            ));
        }
        Ok(())
    }

    /// Keeps only the channel's index.
    fn empty_cache(&self) {
        for entry in self.cache.read_dir().into_iter().flatten().flatten().filter(|entry| entry.file_name() != "cache")
        {
            let _ = std::fs::remove_dir_all(entry.path()).or_else(|_| std::fs::remove_file(entry.path()));
        }
    }

    fn create(&self, prefix: &Path, spec: &str, options: &[&str]) -> Result<String> {
        fs_err::create_dir_all(&self.cache)?;
        let mut command = Command::new(&self.program);
        command.args(["create", "--yes", "--override-channels", "--channel", name(), "--prefix"]).arg(prefix);
        command.args(options).arg(spec).env("CONDA_PKGS_DIRS", &self.cache).env_remove("MAMBA_PKGS_DIRS");
        command.env("CONDA_REGISTER_ENVS", "false").env("MAMBA_REGISTER_ENVS", "false");
        command.env_remove("GITHUB_TOKEN").env_remove("GH_TOKEN");
        let output = Supervised::spawn_tree(&mut command)?.wait(Deadline::total(Duration::from_secs(3600)));
        if output.ending.is_success() {
            return Ok(output.stdout);
        }
        Err(self.failure(&match serde_json::from_str(&output.stdout) {
            Ok(Report { log_history }) if !log_history.is_empty() => {
                text::join(log_history.iter().map(|logged| &logged.message), "\n")
            }
            _ => output.log(),
        }))
    }

    fn failure(&self, log: &str) -> Error {
        let lower = log.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let last = |word: &str| log.lines().rev().find(|line| line.contains(word));
        let line = ["Download error", "critical", "rror"].into_iter().find_map(last).unwrap_or(log);
        let without_addresses = text::join(line.split_whitespace().filter(|word| !word.contains("://")), " ");
        let problem = Problem::CondaFailed {
            program: self.program.clone(),
            channel: name().into(),
            said: text::excerpt(&without_addresses),
        };
        if says(&["no space left"]) {
            Error::disk_full(problem)
        } else if says(&["does not exist", "packagesnotfound", "nothing provides", "unsatisfiable"])
            && !says(&["download error", "not loaded"])
        {
            Error::unsupplied(Cause::NO_CANDIDATE, problem)
        } else {
            Error::network(problem).hint(Hint::CheckConda)
        }
    }
}
