//! Child processes that end when they should: by a deadline, by a signal to gfxup, or with gfxup's death.

pub mod account;
mod clock;
mod ending;
mod followed;
mod group;
mod interrupt;
mod limits;
mod occupants;
mod overlay;
pub mod pipe;
mod pulse;
mod relay;
pub mod running;
mod scratch;
mod supervised;
pub mod trust;
mod undo;

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

pub use account::{Account, is_root, xdg_folder};
pub use ending::{Ending, Signal};
pub use followed::{Followed, Unreaped};
pub use interrupt::{clean_up_on_signals, end_by};
pub use limits::{Limit, adapt_to_parent, require_room};
pub use occupants::{Occupant, computing, mapping};
pub use overlay::Overlay;
pub use relay::{relay, run_as_first_process, run_in_foreground};
pub use scratch::{PREFIX as SCRATCH_PREFIX, Scratch, is_noexec};
pub use supervised::{Deadline, Output, Supervised};
pub use undo::Undo;

/// Starts a thread that nobody waits for. Under a `ulimit` that can fail.
pub fn detach(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop)
}

/// Runs a short helper to its end, and returns its output if it succeeded.
pub fn output_of(command: &mut Command) -> Option<String> {
    let output = Supervised::spawn(command).ok()?.wait(Deadline::total(Duration::from_secs(30)));
    output.ending.is_success().then_some(output.stdout)
}

/// This process's variables, but for those that are not text.
pub fn own_variables() -> std::collections::BTreeMap<String, String> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}

/// A command for a program that is not to see this user's credentials.
pub fn without_secrets(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        if is_secret(&name.to_string_lossy(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command
}

pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let has_login = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    has_login
        || ["TOKEN", "SECRET", "PASSW", "CREDENTIAL", "APIKEY"].iter().any(|word| name.contains(word))
        || name.split('_').any(|word| ["KEY", "PAT", "AUTH", "PASS"].contains(&word))
        || (name.ends_with("_PROXY") && value.contains('@'))
}
