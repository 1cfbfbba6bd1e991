//! Has llama.cpp download what a service's `-hf` names, and ties the service to those files.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::{Blame, Cause, Error, Hint, Problem, Result};
use crate::fetch::Network;
use crate::llama::hub::{Hub, HubFile, Repository};
use crate::llama::{self, CommandLine, Line, Settings};
use crate::process::{Deadline, Scratch, Supervised};
use crate::progress::{self, Progress};
use crate::store::{Revision, Store};
use crate::systemd::Unit;
use crate::{folder, text};

/// These decide which other files llama.cpp fetches along with a model.
const COMPANION_FLAGS: [&str; 3] = ["--no-mmproj", "--mmproj", "--spec-type"];
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

struct Downloader<'a> {
    store: &'a Store,
    settings: Settings,
    cache: PathBuf,
    token: Option<String>,
    hub: Hub,
    progress: &'a dyn Progress,
}

/// Changes `command` so that it starts with no network, on the revision that is the newest now. `line` is its storable form.
pub fn download(
    store: &Store,
    unit: &Unit,
    command: &mut CommandLine,
    line: &Line,
    network: Network,
    progress: &dyn Progress,
) -> Result<()> {
    let settings = line.settings();
    let Some(cache) = settings.hub.clone().filter(|cache| !store.is_pinned(cache)) else { return Ok(()) };
    let mut wanted = Vec::new();
    for (flag, file) in [("--hf-repo", settings.value("--hf-file")), ("--spec-draft-hf", None)] {
        if let Some(value) = settings.value(flag) {
            wanted.push((Repository::parse(value)?, file.map(String::from)));
        }
    }
    if wanted.is_empty() {
        return Ok(());
    }
    store.active()?;
    let token = command.value("--hf-token");
    let network = if settings.is_on("--offline") { Network::Off } else { network };
    let downloader = Downloader { store, hub: Hub::new(network, token.clone())?, settings, cache, token, progress };
    let revisions = wanted.iter().map(|(repository, file)| downloader.get(repository, file.as_deref()));
    let pinned = store.pin_models(unit, &revisions.collect::<Result<Vec<_>>>()?)?;
    command.unset("--hf-token");
    command.unset("--offline");
    command.arguments.push("--offline".into());
    command.variables.insert("LLAMA_CACHE".into(), pinned.to_string_lossy().into());
    Ok(())
}

impl Downloader<'_> {
    fn get(&self, repository: &Repository, named: Option<&str>) -> Result<Revision> {
        match self.hub.list(repository) {
            Ok((commit, files)) => {
                let parts = repository.choose(&files, named)?;
                self.hub.require_access(repository, &commit, &parts[0])?;
                self.require_room(repository, &parts, &files)?;
                let log = self.run_llama(repository, &parts)?;
                self.revision(repository, &parts).ok_or_else(|| failure(repository, &log))
            }
            Err(error) if error.blame == Blame::Network => {
                let cached =
                    repository.cached(&self.cache).and_then(|(_, files)| repository.choose(&files, named).ok());
                let revision = cached.and_then(|parts| self.revision(repository, &parts)).ok_or(error)?;
                self.progress.warn(&format!(
                    "the hub was not reached, so `{}` is served as it is in the cache",
                    repository.name
                ));
                Ok(revision)
            }
            Err(error) => Err(error),
        }
    }

    /// `None` unless the cache holds all of `parts`.
    fn revision(&self, repository: &Repository, parts: &[HubFile]) -> Option<Revision> {
        let (commit, mut files) = repository.cached(&self.cache)?;
        if !parts.iter().all(|part| files.iter().any(|file| file.path == part.path)) {
            return None;
        }
        files.retain(|file| file.is_companion() || parts.iter().any(|part| part.path == file.path));
        let snapshot = self.cache.join(repository.folder()).join("snapshots").join(&commit);
        let real = |file: HubFile| Some((file.path.clone(), snapshot.join(file.path).canonicalize().ok()?));
        Some(Revision { folder: repository.folder(), files: files.into_iter().filter_map(real).collect(), commit })
    }

    fn require_room(&self, repository: &Repository, parts: &[HubFile], files: &[HubFile]) -> Result<()> {
        let lacking = |file: &HubFile| file.size - repository.bytes_cached(&self.cache, file);
        let companion = files.iter().filter(|file| file.is_companion()).map(lacking).min();
        let needed = parts.iter().map(lacking).chain(companion).fold(0, u64::saturating_add);
        match folder::free_space(&self.cache).filter(|free| *free < needed) {
            None => Ok(()),
            Some(free) => {
                let problem = Problem::NoRoomForModel {
                    repository: repository.name.clone(),
                    needed,
                    cache: self.cache.clone(),
                    free,
                };
                Err(Error::needs_user(Cause::DISK_FULL, problem).hint(Hint::MoveModelCache))
            }
        }
    }

    /// Returns llama.cpp's log. It resumes a download that was cut short, and fetches nothing that it has.
    fn run_llama(&self, repository: &Repository, parts: &[HubFile]) -> Result<String> {
        let scratch = Scratch::new()?;
        let mut command = Command::new(self.store.launchers().join(llama::SERVER));
        command.args(["-hf", &repository.name, "-hff", &parts[0].path]);
        command.args(self.settings.only(|setting| COMPANION_FLAGS.iter().any(|flag| setting.is(flag))).words());
        // The server downloads before it listens, and loads only after that. So it ends at an address that cannot be had.
        command.arg("--host").arg(scratch.path().join("absent/server.sock"));
        for name in crate::process::own_variables().into_keys().filter(|name| name.starts_with("LLAMA_ARG_")) {
            command.env_remove(name);
        }
        command.env("LLAMA_CACHE", &self.cache).env("GFXUP_NO_LEARNING", "1").env("GFXUP_STRICT", "0");
        command.envs(self.token.iter().map(|token| ("HF_TOKEN", token)));
        command.envs(self.settings.home.iter().map(|home| ("HOME", home)));
        command.current_dir(if self.settings.folder.is_dir() { &self.settings.folder } else { Path::new("/") });
        if let Some(account) = &self.settings.account {
            account.apply(&mut command);
        }

        let meter = self.progress.meter(&repository.name, progress::Unit::Bytes);
        let total = parts.iter().map(|part| part.size).fold(0, u64::saturating_add);
        let week = Deadline::total(Duration::from_secs(7 * 24 * 3600));
        let mut child = Supervised::spawn(&mut command)?;
        loop {
            meter.set(parts.iter().map(|part| repository.bytes_cached(&self.cache, part)).sum(), Some(total));
            match child.poll(week) {
                Some(ending) => return Ok(child.finish(ending).log()),
                None => std::thread::sleep(BETWEEN_LOOKS),
            }
        }
    }
}

fn failure(repository: &Repository, log: &str) -> Error {
    if llama::NO_TLS.iter().any(|words| log.contains(words)) {
        let problem = Problem::DownloadNeedsTls { repository: repository.name.clone() };
        return Error::needs_user(Cause::MISSING_FEATURE, problem).hint(Hint::RequireTls);
    }
    let says_why = |line: &&str| ["error", "failed"].iter().any(|word| line.to_lowercase().contains(word));
    let reason = log.lines().find(says_why).map(text::excerpt);
    Error::network(Problem::DownloadFailed { repository: repository.name.clone(), reason }).hint(Hint::ResumeDownload)
}
