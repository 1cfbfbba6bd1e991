//! What a unit's processes are, where they listen and whether they are well, at one moment.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::domain::service::{Health, OtherProgram, Service};
use crate::llama::{self, Endpoint, Line, Refusal};
use crate::process::running::Running;
use crate::store::Store;
use crate::systemd::UnitState;

/// A process may take this long before it listens.
pub const TIME_TO_LISTEN: Duration = Duration::from_secs(10);
/// The files besides models that a server needs in order to start.
const FILE_FLAGS: [&str; 4] = ["--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--models-preset"];

pub struct Servers {
    /// From the oldest.
    pub processes: Vec<Running>,
    /// Where clients reach the unit.
    pub fronts: Vec<Endpoint>,
    /// The servers that a router or llama-swap has started, which come and go.
    pub behind: Vec<Endpoint>,
}

impl Servers {
    pub fn of(service: &Service, state: &UnitState) -> Self {
        let key = service.key_file.as_ref().and_then(|file| llama::first_key(&std::fs::read(file).ok()?));
        let mut servers =
            Self { processes: Running::all_in(&state.control_group), fronts: Vec::new(), behind: Vec::new() };
        let mut parents = Vec::new();
        for process in &servers.processes {
            let endpoints = Endpoint::all_of(process, key.as_deref());
            if process.parent().is_some_and(|parent| parents.contains(&parent)) {
                parents.push(process.pid());
                servers.behind.extend(endpoints.into_iter().find(|endpoint| endpoint.is_llama));
            } else if !endpoints.is_empty() {
                parents.push(process.pid());
                servers.fronts.extend(endpoints);
            }
        }
        servers
    }

    pub fn all(&self) -> impl Iterator<Item = &Endpoint> {
        self.fronts.iter().chain(&self.behind)
    }

    /// The ids of the store's builds that they run.
    pub fn builds(&self, store: &Store) -> Vec<String> {
        let mut ids: Vec<_> = self.processes.iter().filter_map(|process| store.build_of(&process.program)).collect();
        ids.dedup();
        ids
    }

    /// Whether one of them is a launcher or a build of the store.
    pub fn run_from(&self, store: &Store) -> bool {
        self.processes.iter().any(|process| process.program.starts_with(store.home()))
    }

    /// The llama.cpp that the unit serves with, if it is not the store's.
    pub fn other_program(&self, store: &Store) -> Option<OtherProgram> {
        if self.run_from(store) {
            return None;
        }
        let server = self.fronts.iter().find(|endpoint| endpoint.is_llama)?;
        let process = self.processes.iter().find(|process| process.pid() == server.pid)?;
        Some(OtherProgram {
            path: process.program.clone(),
            launcher: store.launchers().join(llama::SERVER),
            line: Line::new(&process.arguments, &[].into(), &process.folder()),
        })
    }

    /// A file that a server was started with and that is gone, so that the server could not start again.
    pub fn missing_file(&self) -> Option<PathBuf> {
        let is_front =
            |process: &&Running| self.fronts.iter().any(|front| front.is_llama && front.pid == process.pid());
        for process in self.processes.iter().filter(is_front) {
            let settings = Line::unfiltered(process);
            let others = FILE_FLAGS.iter().filter_map(|flag| Some(settings.folder.join(settings.value(flag)?)));
            let models = if settings.would_download() { settings.cached_files() } else { settings.named_files() };
            // The unit may have a file system of its own.
            let root = PathBuf::from(format!("/proc/{}/root", process.pid()));
            let is_gone =
                |path: &Path| matches!(root.join(path.strip_prefix("/").unwrap_or(path)).try_exists(), Ok(false));
            if let Some(path) = models.into_iter().chain(others).find(|path| is_gone(path) && root.exists()) {
                return Some(path.read_link().unwrap_or(path));
            }
        }
        None
    }

    /// Finds an address beyond loopback at which the unit serves anyone who asks.
    pub fn open_address(&self) -> Option<SocketAddr> {
        self.fronts.iter().find_map(|endpoint| endpoint.network_address().filter(|_| endpoint.needs_no_key()))
    }

    /// Takes up to `limit` for a server that does not respond.
    pub fn has_hung(&self, limit: Duration) -> bool {
        self.all().any(|endpoint| endpoint.stays_silent_for(limit))
    }

    /// `must_listen` is false for a unit that may serve from elsewhere, as a container's client does.
    pub fn health(&self, store: &Store, must_listen: bool, limit: Duration) -> Health {
        if self.has_hung(limit) {
            return Health::Hung;
        }
        let answers: Vec<_> = self.fronts.iter().map(Endpoint::health).collect();
        let is_starting =
            || self.run_from(store) || self.processes.iter().all(|process| process.age() < TIME_TO_LISTEN);
        if answers.contains(&Ok(())) {
            Health::Healthy
        } else if answers.contains(&Err(Refusal::Loading)) || (answers.is_empty() && is_starting()) {
            Health::Loading
        } else if answers.is_empty() && must_listen {
            Health::Closed
        } else {
            Health::Unknown
        }
    }
}
