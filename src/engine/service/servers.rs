//! A snapshot of a service's processes, the addresses at which they listen, and their health.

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
    /// The service's processes, with the oldest first.
    pub processes: Vec<Running>,
    /// The addresses at which clients reach the service.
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

    /// Returns whether llama.cpp runs in a container and cannot be asked from here, because it is still starting or
    /// because its port is not published.
    pub fn has_hidden_server(&self) -> bool {
        let mut servers = self.processes.iter().filter(|process| llama::is_server(process));
        !self.containers.is_empty() && servers.any(|server| self.all().all(|endpoint| endpoint.pid != server.pid()))
    }

    /// Returns whether the service exists to run this one server, and does not start it on demand.
    pub fn is_only_server(&self, server: &Running) -> bool {
        let followers = self.containers.iter().filter(|container| container.followed_profile().is_some());
        followers.count() == 1
            && self.behind.iter().all(|endpoint| endpoint.pid != server.pid())
            && self.fronts.iter().all(|front| front.pid == server.pid())
    }

    /// Returns the profile whose tag the service's containers name.
    pub fn followed_profile(&self) -> Option<Label> {
        self.containers.iter().find_map(Container::followed_profile)
    }

    pub fn all(&self) -> impl Iterator<Item = &Endpoint> {
        self.fronts.iter().chain(&self.behind)
    }

    /// Returns the ids of the store's builds that the processes run.
    pub fn builds(&self, store: &Store) -> Vec<String> {
        let mut ids: Vec<_> = self.processes.iter().filter_map(|process| store.build_of(&process.program)).collect();
        ids.extend(self.containers.iter().filter_map(|container| store.build_of_image(container.image_id()?)));
        ids.dedup();
        ids
    }

    /// Returns whether a process is a launcher or a build of the store, or runs in a container that follows a profile.
    pub fn run_from(&self, store: &Store) -> bool {
        self.followed_profile().is_some()
            || self.processes.iter().any(|process| process.program.starts_with(store.home()))
    }

    /// Returns the llama.cpp that the service runs, if that is not the store's.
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

    /// Finds a file that a server was started with and that is gone, so that the server could not start again.
    pub fn missing_file(&self) -> Option<PathBuf> {
        for process in &self.processes {
            if !self.fronts.iter().any(|front| front.is_llama && front.pid == process.pid()) {
                continue;
            }
            let settings = Line::unfiltered(process);
            let mut files = if settings.would_download() { settings.cached_files() } else { settings.named_files() };
            files.extend(FILE_FLAGS.iter().filter_map(|flag| Some(settings.folder.join(settings.value(flag)?))));
            if let Some(path) = files.into_iter().find(|path| is_gone_for(process, path)) {
                return Some(path.read_link().unwrap_or(path));
            }
        }
        None
    }

    /// Finds an address beyond loopback at which the unit serves anyone who asks.
    pub fn open_address(&self) -> Option<SocketAddr> {
        self.fronts.iter().find(|front| front.network_address().is_some() && front.needs_no_key())?.network_address()
    }

    /// Returns whether a server stays silent for `limit`, which is how long this call may take.
    pub fn has_hung(&self, limit: Duration) -> bool {
        self.all().any(|endpoint| endpoint.stays_silent_for(limit))
    }

    /// Returns whether a server may yet start to listen. A launcher may take minutes to prove its build first.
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

/// Looks through the process's own root, since a unit may have a file system of its own.
fn is_gone_for(process: &Running, path: &Path) -> bool {
    let root = PathBuf::from(format!("/proc/{}/root", process.pid()));
    let inside = root.join(path.strip_prefix("/").unwrap_or(path));
    matches!(inside.try_exists(), Ok(false)) && root.exists()
}
