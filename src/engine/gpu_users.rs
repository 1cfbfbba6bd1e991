//! The usual reason for a full GPU: the user's own server.

use crate::error::{Blame, Cause, Error, Hint};
use crate::host::{GpuChoice, GpuLoad, Host};
use crate::process::{Occupant, running};
use crate::text;

pub fn find(host: &Host) -> Vec<Occupant> {
    GpuLoad::read(host, &host.topology.select(&[GpuChoice::All])).holders
}

/// Adds to a lack of GPU memory who has it.
pub fn name(error: Error, host: &Host) -> Error {
    if error.cause != Cause::OUT_OF_VRAM || error.blame != Blame::Machine {
        return error;
    }
    let users = find(host);
    let (names, unit) = (
        Vec::from_iter(users.iter().map(ToString::to_string)),
        users.iter().find_map(|user| running::service_of(user.pid)),
    );
    let way = unit.map(Hint::UseService).or(users.first().map(|user| Hint::StopProcess(user.pid)));
    let who = if names.is_empty() { "another program".into() } else { text::first_few(&names, ", ") };
    Error { message: format!("{}; the GPU may be full because of {who}", error.message), ..error }.hints(way)
}
