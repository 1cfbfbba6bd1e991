//! What a unit's processes are, where they listen and whether they are well, at one moment.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::container::{self, Container};
use crate::domain::service::{Health, OtherProgram, Service};
use crate::label::Label;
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
    /// The running containers of the service. Their processes are among `processes`.
    pub containers: Vec<Container>,
}

impl Servers {
    pub fn of(service: &Service, state: &UnitState) -> Self {
        let key = service.key_file.as_ref().and_then(|file| llama::first_key(&std::fs::read(file).ok()?));
        let mut on_host = Running::all_in(&state.control_group);
        let mut containers = match &service.compose {
            Some(compose) => compose.containers().unwrap_or_default(),
            None => container::containers_of(&service.unit, &on_host),
        };
        containers.retain(Container::is_running);
        let contained: Vec<_> = containers.iter().map(Container::processes).collect();
        // Rootless podman may leave a container's processes in the unit's own control group.
        on_host.retain(|process| contained.iter().flatten().all(|other| other.pid() != process.pid()));

        let mut servers =
            Self { processes: Vec::new(), fronts: Vec::new(), behind: Vec::new(), containers: Vec::new() };
        servers.add(on_host, None, key.as_deref());
        let has_front_on_host = !servers.fronts.is_empty();
        for (container, processes) in containers.iter().zip(contained) {
            let earlier_fronts = servers.fronts.len();
            servers.add(processes, Some(container), key.as_deref());
            if has_front_on_host {
                // That front is a program such as llama-swap, whose containers come and go.
                servers.behind.extend(servers.fronts.drain(earlier_fronts..).filter(|endpoint| endpoint.is_llama));
            }
        }
        Self { containers, ..servers }
    }

    /// Adds processes, from the oldest. Those that a listening process has started are behind it.
    fn add(&mut self, processes: Vec<Running>, container: Option<&Container>, key: Option<&str>) {
        let mut parents = Vec::new();
        for process in processes {
            // An engine's client has the server's arguments, and its helpers hold the published ports.
            let is_engine = container::is_engine_program(&process.program);
            let endpoints = if is_engine { Vec::new() } else { Endpoint::all_of(&process, container, key) };
            if process.parent().is_some_and(|parent| parents.contains(&parent)) {
                parents.push(process.pid());
                self.behind.extend(endpoints.into_iter().find(|endpoint| endpoint.is_llama));
            } else if !endpoints.is_empty() {
                parents.push(process.pid());
                self.fronts.extend(endpoints);
            }
            self.processes.push(process);
        }
    }

    /// Whether llama.cpp runs in a container and cannot be asked from here, because it is still starting or because
    /// its port is not published.
    pub fn has_hidden_server(&self) -> bool {
        let mut servers = self.processes.iter().filter(|process| llama::is_server(process));
        !self.containers.is_empty() && servers.any(|server| self.all().all(|endpoint| endpoint.pid != server.pid()))
    }

    /// Whether the service is there to run this one server, as opposed to starting it on demand.
    pub fn is_only_server(&self, server: &Running) -> bool {
        let followers = self.containers.iter().filter(|container| container.followed_profile().is_some());
        followers.count() == 1
            && self.behind.iter().all(|endpoint| endpoint.pid != server.pid())
            && self.fronts.iter().all(|front| front.pid == server.pid())
    }

    /// The profile whose tag the service's containers name.
    pub fn followed_profile(&self) -> Option<Label> {
        self.containers.iter().find_map(Container::followed_profile)
    }

    pub fn all(&self) -> impl Iterator<Item = &Endpoint> {
        self.fronts.iter().chain(&self.behind)
    }

    /// The ids of the store's builds that they run.
    pub fn builds(&self, store: &Store) -> Vec<String> {
        let mut ids: Vec<_> = self.processes.iter().filter_map(|process| store.build_of(&process.program)).collect();
        ids.extend(self.containers.iter().filter_map(|container| store.build_of_image(container.image_id()?)));
        ids.dedup();
        ids
    }

    /// Whether one of them is a launcher or a build of the store, or runs in a container that follows a profile.
    pub fn run_from(&self, store: &Store) -> bool {
        self.followed_profile().is_some()
            || self.processes.iter().any(|process| process.program.starts_with(store.home()))
    }

    /// The llama.cpp that the unit serves with, if it is not the store's.
    pub fn other_program(&self, store: &Store) -> Option<OtherProgram> {
        if self.run_from(store) {
            return None;
        }
        if let Some(container) = self.containers.iter().find(|own| own.processes().iter().any(llama::is_server)) {
            let image = container.image_name().into();
            return Some(OtherProgram::Image { image, tag: container::profile_tag(&store.label()) });
        }
        let server = self.fronts.iter().find(|endpoint| endpoint.is_llama)?;
        let process = self.processes.iter().find(|process| process.pid() == server.pid)?;
        Some(OtherProgram::OnHost {
            path: process.program.clone(),
            launcher: store.launchers().join(llama::SERVER),
            line: Line::new(&process.arguments, &[].into(), &process.folder()).into(),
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

    /// Whether an address may yet appear. A launcher may take minutes to prove its build before it starts a server.
    pub fn is_starting(&self, store: &Store) -> bool {
        self.processes.iter().any(|process| process.program.starts_with(store.home()))
            || self.processes.iter().all(|process| process.age() < TIME_TO_LISTEN)
    }

    /// `must_listen` is false for a unit that may serve from elsewhere.
    pub fn health(&self, store: &Store, must_listen: bool, limit: Duration) -> Health {
        if self.has_hung(limit) {
            return Health::Hung;
        }
        let answers: Vec<_> = self.fronts.iter().map(Endpoint::health).collect();
        if answers.contains(&Ok(())) {
            Health::Healthy
        } else if answers.contains(&Err(Refusal::Loading)) || (answers.is_empty() && self.is_starting(store)) {
            Health::Loading
        } else if answers.is_empty() && must_listen && !self.has_hidden_server() {
            Health::Closed
        } else {
            Health::Unknown
        }
    }
}
