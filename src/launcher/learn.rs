//! Notes the line that a server is about to be started with.

use std::ffi::OsString;

use crate::domain::build::Record;
use crate::domain::note::Note;
use crate::learning;
use crate::llama::{Line, Settings};
use crate::process::running;
use crate::store::Store;

/// Set in the children of a router, which learns them through its own line.
const ROUTED: &str = "LLAMA_SERVER_ROUTER_PORT";

/// The line as this process would start it. `None` if it cannot be stored as text.
pub fn own_line(arguments: &[OsString]) -> Option<Line> {
    let words = arguments.iter().map(|word| word.to_str().map(String::from)).collect::<Option<Vec<_>>>()?;
    Some(Line::new(&words, &crate::process::own_variables(), &std::env::current_dir().ok()?))
}

/// Returns a variable that the server is to be given, if its note could not be put in the store.
pub fn note(store: &Store, line: Line, settings: &Settings) -> Option<(&'static str, String)> {
    if !store.is_learning() || std::env::var_os(ROUTED).is_some() {
        return None;
    }
    let note = learning::note_of(line, settings, own_unit())?;
    // systemd tells each command its process id, which a program that the command starts does not have.
    let was_started_by_systemd =
        std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    store.note(&Note { is_units_command: note.unit.is_some() && was_started_by_systemd, ..note })
}

/// The build that this model was left on, because an update could not try it. A service always gets the active build.
pub fn older_build(store: &Store, settings: &Settings) -> Option<Record> {
    let id = store.older_build_for(settings.served()?)?;
    if own_unit().is_some() {
        return None;
    }
    store.record(&id).ok().filter(|record| record.failure.is_none())
}

fn own_unit() -> Option<String> {
    // A desktop starts its programs, and so its terminals, as services too.
    let is_server = |unit: &String| {
        !["app-", "dbus-", "ssh", "cron", "gnome-", "plasma-"].iter().any(|start| unit.starts_with(start))
    };
    running::service_of(std::process::id()).filter(is_server)
}
