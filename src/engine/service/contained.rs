//! Learns the lines of servers that run in the owner's own containers, where no launcher could note them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::servers::Servers;
use crate::container::Container;
use crate::domain::note::Note;
use crate::error::Result;
use crate::learning;
use crate::llama::{self, Line, paths};
use crate::process::running::Running;
use crate::store::Store;
use crate::systemd::Unit;

/// Notes each line with the profile whose tag its container names.
pub fn learn(store: &Store, unit: &Unit, servers: &Servers) -> Result<()> {
    if !store.is_learning() {
        return Ok(());
    }
    // A wrapper script may have taken the name `llama-server`, so a server is also known by how it listens.
    let listening: Vec<_> = servers.all().filter(|endpoint| endpoint.is_llama).map(|endpoint| endpoint.pid).collect();
    for container in &servers.containers {
        let Some(profile) = container.followed_profile().map(|name| store.with_profile(&name)) else { continue };
        let processes = container.processes();

        let found: Vec<_> = processes
            .iter()
            .filter(|process| llama::is_server(process) || listening.contains(&process.pid()))
            .collect();
        // A router's models are learnt through the router's own line.
        for server in found.iter().filter(|server| found.iter().all(|other| server.parent() != Some(other.pid()))) {
            let line = line_of(container, server)?;
            let Some(note) = learning::note_of(line.clone(), &line.settings(), Some(unit.to_string())) else {
                continue;
            };
            let is_units_command = servers.is_only_server(server);
            profile.note(&Note { is_units_command, ..note });
        }
    }
    Ok(())
}

/// llama.cpp's settings belong to the line even where the image makes them, and so do the variables that a script sets
/// on the way to the server. The image's other variables and its library paths belong to the image.
fn line_of(container: &Container, server: &Running) -> Result<Line> {
    let mut variables: BTreeMap<_, _> = server.variables();
    variables.retain(|name, value| {
        let is_from_script = !container.has_variable(name, value) && !paths::names_host_software(name);
        name.starts_with("LLAMA_") || name == "HOME" || is_from_script
    });
    for (name, value) in container.own_variables()? {
        variables.entry(name).or_insert(value);
    }
    let (_, skipped) = llama::tool_of(&server.name(), &Vec::from_iter(server.arguments.iter().map(OsString::from)));
    Ok(Line::in_container(&server.arguments[skipped..], &variables, &server.folder(), container.sandbox()?))
}
