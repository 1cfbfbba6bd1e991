//! The usual reason for a full GPU: the user's own server.

use crate::cause::Cause;
use crate::error::{Blame, Error};
use crate::hint::Hint;
use crate::host::Host;
use crate::process::Occupant;
use crate::store::Store;
use crate::text;

/// Those on the GPU, and those that run one of the store's builds.
pub fn members(store: &Store, host: &Host) -> Vec<Occupant> {
    let mut found = host.gpu_users();
    found.extend(store.claims().keys().flat_map(|id| store.processes(id)));
    found.sort_by_key(|occupant| occupant.pid);
    found.dedup_by_key(|occupant| occupant.pid);
    found
}

pub fn is_to_blame(error: &Error, store: &Store, host: &Host) -> bool {
    error.cause == Cause::OUT_OF_VRAM && !members(store, host).is_empty()
}

/// Adds to a lack of GPU memory who has it.
pub fn name(error: Error, store: &Store, host: &Host) -> Error {
    if error.cause != Cause::OUT_OF_VRAM || error.blame != Blame::Machine {
        return error;
    }
    let names: Vec<_> = members(store, host).iter().map(ToString::to_string).collect();
    let who = if names.is_empty() { "another program".into() } else { text::first_few(&names, ", ") };
    Error { message: format!("{}; the GPU may be full because of {who}", error.message), ..error }
        .hint(Hint::UseService)
}
