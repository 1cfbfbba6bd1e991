//! Runs a tool of an image as if it were a program of this machine.
//!
//! The launcher stays as the parent of the engine's client. A copy of gfxup is the container's first process: it
//! starts the tool, passes signals on to it, and ends with the launcher. The tool could not be the first process
//! itself, since the kernel drops every signal that such a process has no handler for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::aside;
use crate::container::{self, Image, Run};
use crate::environment::{self, Inherited, Plan};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::fetch::Network;
use crate::host::{Sysroot, Topology};
use crate::llama::{Line, SERVER, is_stored_variable, paths};
use crate::process::{self, Ending};
use crate::progress::Progress;

/// The word that has the gfxup inside start a tool.
pub const TASK: &str = "launch";
const LAUNCH_FILE: &str = "launch";
/// The tool gets these variables of this shell, besides those of llama.cpp and of the GPU's drivers.
const ALSO_PASSED: [&str; 7] = ["HOME", "TERM", "NO_COLOR", "TZ", "MODEL_ENDPOINT", "HTTPS_PROXY", "NO_PROXY"];
/// An image listens on every address, since its container is expected to have a network of its own. This one does not.
const ADDRESS_VARIABLES: [&str; 2] = ["LLAMA_ARG_HOST", "LLAMA_ARG_PORT"];

/// One start of a tool. It may hold secrets, so it goes through a private file that is deleted at once.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    program: PathBuf,
    arguments: Vec<OsString>,
    variables: BTreeMap<String, String>,
    folder: PathBuf,
    plan: Plan,
    /// Whether the tool must not start if it would run on the CPU.
    is_strict: bool,
}

impl Launch {
    pub fn new(image: &Image, tool: &str, arguments: Vec<OsString>, plan: Plan, is_strict: bool) -> Self {
        let mut variables = process::own_variables();
        variables.retain(|name, _| {
            ALSO_PASSED.contains(&name.as_str()) || (is_stored_variable(name) && !paths::names_host_software(name))
        });
        let folder = std::env::current_dir().unwrap_or("/".into());
        Self { program: image.server.with_file_name(tool), arguments, variables, folder, plan, is_strict }
    }

    /// Returns how the tool ended.
    pub fn run_in(&self, image: &Image) -> Result<Ending> {
        let words: Vec<_> = self.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let settings = Line::new(&words, &self.variables, &self.folder).settings();
        let run = Run {
            network: Network::On,
            writable: paths::for_tool(&words, &settings),
            folder: Some(&self.folder),
            // A server in the background would be stopped as soon as the engine's client read the terminal for it.
            has_input: !self.program.ends_with(SERVER),
            ..Run::new(image, TASK)
        };
        let (command, container) = run.prepare()?;
        container.share(LAUNCH_FILE, self)?;
        let ending = process::run_in_foreground(command).map_err(|error| image.client().unstartable(&error))?;
        if container.shared_folder().join(LAUNCH_FILE).exists() {
            // The engine has printed why it could not start the container.
            if let Ending::Exited(125..=127) = ending {
                let problem = Problem::ImageUnstartable { engine: image.client().kind.to_string() };
                return Err(Error::needs_user(Cause::CONTAINER_ENGINE, problem).hint(Hint::Repair));
            }
        } else if matches!(ending, Ending::Exited(_)) {
            container.finish();
        }
        Ok(match ending {
            Ending::Exited(code) => Ending::from_reported(code),
            other => other,
        })
    }
}

/// The part that runs in the container.
pub fn launch_inside(progress: &dyn Progress) -> Result<Ending> {
    container::end_with_host()?;
    let launch: Launch = container::read_shared(LAUNCH_FILE)?;
    let _ = std::fs::create_dir_all(&launch.folder);
    let _ = std::env::set_current_dir(&launch.folder);
    // SAFETY: the only other thread waits for a lock, and reads no variable.
    unsafe {
        for name in ADDRESS_VARIABLES {
            std::env::remove_var(name);
        }
        for (name, value) in &launch.variables {
            std::env::set_var(name, value);
        }
    }
    let topology = Topology::read(&Sysroot::from_env()?);
    let environment = environment::environment(&launch.plan, Path::new("/"), &topology, &Inherited::from_process());
    for warning in &environment.warnings {
        progress.warn(warning);
    }
    let tools = launch.program.parent().unwrap_or(Path::new("/"));
    if launch.is_strict && aside::sees_no_device(tools, &environment, launch.plan.backend) {
        return Err(super::strict::refuse_without_device(launch.plan.backend));
    }
    let mut command = Command::new(&launch.program);
    environment.apply(command.args(&launch.arguments));
    let ending = process::run_as_first_process(command);
    ending.map_err(|error: io::Error| {
        Error::failed(
            Cause::FILESYSTEM,
            Problem::CannotStart { program: launch.program.clone(), reason: error.to_string() },
        )
    })
}
