//! Finds the containers that a systemd unit runs.
//!
//! A unit's main process is only the engine's client, and the server is often not in the unit's control group. So a
//! container belongs to a unit if the engine says so, or if one of the unit's processes asked for it.

use std::path::Path;

use itertools::Itertools;

use super::client::{Client, Kind};
use super::compose::WORKING_FOLDER;
use super::inspect::Container;
use super::pasted::PastedRun;
use crate::error::Result;
use crate::process::running::Running;
use crate::systemd::Unit;

/// These programs relay a container's ports or hold its namespaces, and serve nothing themselves.
const HELPERS: [&str; 7] =
    ["rootlessport", "containers-rootlessport", "slirp4netns", "pasta", "pasta.avx2", "catatonit", "fuse-overlayfs"];

/// `processes` are those in the unit's control group. An engine that cannot be asked has no containers to show.
pub fn containers_of(unit: &Unit, processes: &[Running]) -> Vec<Container> {
    let mut containers = Vec::new();
    for kind in processes.iter().filter_map(|process| engine_of(&process.program)).dedup() {
        let Some(client) = client_of(kind) else { continue };
        containers.extend(client.containers(&[]).unwrap_or_default());
    }
    containers.retain(|container| {
        container.label("PODMAN_SYSTEMD_UNIT") == Some(unit.as_str())
            || processes.iter().any(|process| is_behind(process, container))
    });
    containers.into_iter().unique_by(|container| container.id.clone()).collect()
}

/// Removes the container that a unit's last run has left, if the unit names it and asks for it to be removed.
/// A client that is stopped while it makes a container leaves it behind, and the next start then finds the name taken.
pub fn remove_leftover_of(unit: &Unit) -> Result<()> {
    let words = unit.command()?;
    let Some(client) = words.first().and_then(|program| client_of(engine_of(program.as_ref())?)) else {
        return Ok(());
    };
    let Some(name) = PastedRun::parse(&words, "/".as_ref()).name else { return Ok(()) };
    for container in client.containers(&["--all"])? {
        if container.name() == name && container.is_leftover() {
            container.remove()?;
        }
    }
    Ok(())
}

fn client_of(kind: Kind) -> Option<Client> {
    let chosen = Client::chosen().ok().flatten().filter(|client| client.kind == kind);
    chosen.or_else(|| Client::on_path(kind))
}

/// Whether a program is part of an engine.
pub fn is_engine_program(program: &Path) -> bool {
    engine_of(program).is_some() || HELPERS.iter().any(|helper| program.ends_with(helper))
}

fn engine_of(program: &Path) -> Option<Kind> {
    match program.file_name()?.to_str()?.trim_end_matches(" (deleted)") {
        "podman" | "conmon" => Some(Kind::Podman),
        "docker" | "docker-compose" => Some(Kind::Docker),
        _ => None,
    }
}

fn is_behind(process: &Running, container: &Container) -> bool {
    if [container.state.pid, container.state.conmon_pid].contains(&process.pid()) {
        return true;
    }
    let words = &process.arguments;
    if engine_of(&process.program).is_none() {
        return false;
    }
    if words.iter().any(|word| word == "up") {
        let Some(project) = container.label(WORKING_FOLDER) else { return false };
        let here = process.folder();
        return here == Path::new(project)
            || words.iter().any(|word| here.join(word).parent() == Some(project.as_ref()));
    }
    let run = PastedRun::parse(words, &process.folder());
    match run.name {
        Some(name) => name == container.name(),
        // A command such as `docker start --attach NAME` has no image.
        None if run.image.is_empty() => words.last().is_some_and(|last| last == container.name()),
        None => container.image_name().contains(&run.image) && ends_alike(&run.command, &container.args),
    }
}

/// The container's arguments lack the command's first word if the image has no entry point.
fn ends_alike(command: &[String], arguments: &[String]) -> bool {
    command.ends_with(arguments) || arguments.ends_with(command)
}
