//! Names the programs that fill the GPU. Usually that is the owner's own server.

use crate::error::{Blame, Cause, Error, Hint, Problem};
use crate::host::{GpuChoice, GpuLoad, Host};
use crate::process::{Occupant, running};

pub fn find(host: &Host) -> Vec<Occupant> {
    GpuLoad::read(host, &host.topology.select(&[GpuChoice::All])).holders
}

/// Adds the programs that hold the GPU to an error about a lack of GPU memory.
pub fn name(error: Error, host: &Host) -> Error {
    if error.cause != Cause::OUT_OF_VRAM || error.blame != Blame::Machine {
        return error;
    }
    let users = find(host);
    let names: Vec<_> = users.iter().map(ToString::to_string).collect();
    let unit = users.iter().find_map(|user| running::service_of(user.pid));
    let way = unit.map(Hint::UseService).or(users.first().map(|user| Hint::StopProcess(user.pid)));
    error.map_problem(|problem| Problem::GpuMayBeFull { problem, users: names }).hints(way)
}
