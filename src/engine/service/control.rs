//! Reads a service's state, stops it and starts it, whether systemd or compose manages it.

use std::time::Duration;

use super::servers::Servers;
use crate::container::{self, Container};
use crate::domain::service::Service;
use crate::error::Result;
use crate::systemd::{self, Unit, UnitState};

/// A unit that is not there is an error.
pub fn state(service: &Service) -> Result<UnitState> {
    match &service.compose {
        Some(compose) => compose.state(),
        None => service.unit.state(),
    }
}

pub fn state_if_any(service: &Service) -> Result<Option<UnitState>> {
    match &service.compose {
        Some(compose) => compose.state().map(Some),
        None => service.unit.state_if_any(),
    }
}

pub fn start(service: &Service) -> Result<()> {
    if let Some(compose) = &service.compose {
        return compose.start();
    }
    if !service.unit.state()?.is_alive() {
        // If the engine cannot be reached, the start fails and says so.
        let _ = container::remove_leftover_of(&service.unit);
    }
    // A unit that has hit its start limit refuses to start.
    let _ = systemd::run(&["reset-failed"], &[&service.unit]);
    systemd::run(&["start"], &[&service.unit]).map(drop)
}

/// Stops the service, together with the other units of its `group`.
/// A server that `is_silent` is killed, as it would only sit out systemd's time limit.
pub fn stop(service: &Service, group: &[Unit], servers: &Servers, is_silent: bool) -> Result<()> {
    if let Some(compose) = &service.compose {
        compose.containers()?.iter().try_for_each(Container::stop)?;
    } else {
        let group = Vec::from_iter(group);
        if is_silent {
            systemd::run(&["stop", "--no-block"], &group)?;
            // Killed before the stop has begun, it would look like a crash.
            std::thread::sleep(Duration::from_millis(500));
            let _ = systemd::run(&["kill", "--signal=KILL"], &[&service.unit]);
        }
        systemd::run(&["stop"], &group)?;
        // A container outlives a client that was killed. One that has gone already cannot be stopped, which is as well.
        for container in &servers.containers {
            let _ = container.stop();
        }
    }
    // llama.cpp leaves its Unix socket behind, and then cannot start again.
    for front in &servers.fronts {
        front.address.clear();
    }
    Ok(())
}
