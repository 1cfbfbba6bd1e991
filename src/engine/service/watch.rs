//! Watches one unit while its build is on probation, and counts crashes and hangs. It never loads a model or wakes a
//! server.

use std::time::{Duration, Instant};

use super::servers::{Servers, TIME_TO_LISTEN};
use crate::llama::Endpoint;
use crate::process::{Ending, Followed, Signal, Unreaped};
use crate::systemd::{Activity, UnitState};

#[derive(Default)]
pub struct Watch {
    /// The servers that have been seen healthy.
    servers: Vec<Watched>,
    /// The models that have crashed, each with the time of its crash, until their router has noticed.
    unnoticed: Vec<(Unreaped, Instant)>,
    last: Option<UnitState>,
    /// Whether the unit has been healthy since systemd last started it.
    has_been_healthy: bool,
}

struct Watched {
    process: Followed,
    is_front: bool,
    silent_since: Option<Instant>,
}

/// The events since the last look.
#[derive(Default)]
pub struct Observation {
    pub crashes: usize,
    pub has_hung: bool,
    /// Whether the unit has ended before it was healthy, or systemd has given up on it.
    pub is_down: bool,
}

impl Watch {
    /// Compares the unit with the last look. `limit` gives the time after which silence counts as a hang.
    pub fn look(&mut self, state: &UnitState, servers: &Servers, limit: impl Fn() -> Duration) -> Observation {
        let last = self.last.replace(state.clone()).unwrap_or(state.clone());
        let mut observation = Observation::default();
        for ended in self.servers.extract_if(.., |server| server.process.has_ended()) {
            let has_failed = match ended.process.ending() {
                Some(ending) => !is_clean(ending),
                None if ended.is_front => !state.has_ended_cleanly(),
                None => servers.fronts.iter().any(|front| !front.failed_models().is_empty()),
            };
            observation.crashes += usize::from(has_failed && !was_stopped(&last, state));
            if has_failed && !ended.is_front {
                self.unnoticed.push((ended.process.into_unreaped(), Instant::now()));
            }
        }
        self.unnoticed.retain(|(process, _)| process.is_still_there());

        let restarts = state.restarts.saturating_sub(last.restarts);
        observation.is_down = state.activity == Activity::Failed || restarts > u32::from(self.has_been_healthy);
        self.has_been_healthy &= state.invocation == last.invocation;
        observation.is_down |= state.activity == Activity::Restarting && !self.has_been_healthy;

        for endpoint in servers.all() {
            self.follow(endpoint, servers.fronts.iter().any(|front| front.pid == endpoint.pid));
        }
        // A unit whose server cannot be reached, as in a container with no published port, counts as healthy once it
        // has stayed up.
        if let Some(main) = servers.processes.first().filter(|main| main.age() > TIME_TO_LISTEN)
            && servers.fronts.is_empty()
            && !self.has_been_healthy
        {
            self.add(main.pid(), true);
        }
        // A router that overlooks a crash never starts that model again, so it has hung as far as its clients can tell.
        let silences = self.servers.iter().filter_map(|server| server.silent_since);
        let mut waits = silences.chain(self.unnoticed.iter().map(|(_, since)| *since));
        observation.has_hung = waits.any(|since| since.elapsed() > limit());
        observation
    }

    /// Returns whether the next look should come soon, because a server has ended or has yet to become healthy.
    pub fn is_changing(&self) -> bool {
        let is_starting = !self.has_been_healthy && self.last.as_ref().is_some_and(UnitState::is_alive);
        is_starting || self.servers.iter().any(|server| server.process.has_ended())
    }

    fn follow(&mut self, endpoint: &Endpoint, is_front: bool) {
        match self.servers.iter_mut().find(|server| server.process.pid() == endpoint.pid) {
            Some(known) => {
                // The clients of a hung server give up, and it then looks as idle as one that is about to sleep.
                let is_silent = match known.silent_since {
                    Some(_) if endpoint.is_llama => endpoint.work() == crate::llama::Work::Silent,
                    _ => endpoint.is_silent(),
                };
                known.silent_since = is_silent.then(|| known.silent_since.unwrap_or_else(Instant::now));
            }
            None if !endpoint.is_llama || endpoint.is_healthy() => self.add(endpoint.pid, is_front),
            None => {}
        }
    }

    fn add(&mut self, pid: i32, is_front: bool) {
        self.servers.extend(Followed::new(pid).map(|process| Watched { process, is_front, silent_since: None }));
        self.has_been_healthy |= is_front;
    }
}

fn is_clean(ending: Ending) -> bool {
    ending.is_success() || matches!(ending.signal(), Some(Signal(libc::SIGTERM | libc::SIGINT | libc::SIGHUP)))
}

/// Returns whether the owner or gfxup has stopped or restarted the unit between two looks. A server that ends then has
/// not crashed.
fn was_stopped(last: &UnitState, now: &UnitState) -> bool {
    if now.invocation == last.invocation || now.invocation.is_empty() {
        now.was_told_to_stop
    } else {
        now.restarts <= last.restarts
    }
}
