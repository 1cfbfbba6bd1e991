//! Names the programs that fill the GPU. Usually that is the owner's own server.

use crate::error::{Blame, Cause, Error, Hint};
use crate::host::{GpuChoice, GpuLoad, Host};
use crate::process::{Occupant, running};
use crate::text;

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
    let who = if names.is_empty() { "another program".into() } else { text::first_few(&names, ", ") };
    Error { message: format!("{}; the GPU may be full because of {who}", error.message), ..error }.hints(way)
}
