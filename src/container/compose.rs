//! One service of a compose project. gfxup stops and starts it, and never edits its files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::client::{Client, has_any, last_complaint};
use super::inspect::Container;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::systemd::{Activity, UnitState};
use crate::{process, text};

const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";
const FILES: &str = "com.docker.compose.project.config_files";
const VARIABLE_FILES: &str = "com.docker.compose.project.environment_file";
pub(super) const WORKING_FOLDER: &str = "com.docker.compose.project.working_dir";
/// A container that is told to stop exits 0, or ends by SIGTERM or by the SIGKILL that follows it.
const EXIT_CODES_OF_A_STOP: [i32; 3] = [0, 128 + libc::SIGTERM, 128 + libc::SIGKILL];

/// All that it takes to run `compose` as the owner did. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compose {
    client: Client,
    pub project: String,
    pub service: String,
    folder: PathBuf,
    files: Vec<PathBuf>,
    variable_files: Vec<PathBuf>,
}

impl Compose {
    /// Reads the project from the running container's labels, which also name the override files that it was started with.
    pub fn find(client: &Client, file: &Path, service: &str) -> Result<Self> {
        let file = fs_err::canonicalize(file)?;
        for container in client.containers(&["--filter", &format!("label={SERVICE}={service}")])? {
            let folder = PathBuf::from(container.label(WORKING_FOLDER).unwrap_or_default());
            let files = paths_in_label(&container, FILES, &folder);
            if files.iter().any(|own| own.canonicalize().is_ok_and(|own| own == file)) {
                return Ok(Self {
                    client: client.clone(),
                    project: container.label(PROJECT).unwrap_or_default().into(),
                    service: service.into(),
                    variable_files: paths_in_label(&container, VARIABLE_FILES, &folder),
                    folder,
                    files,
                });
            }
        }
        let problem = Problem::NoComposeService {
            engine: client.kind.to_string(),
            service: text::excerpt(service),
            file: file.to_path_buf(),
        };
        let start = text::shell_line([&client.kind.to_string(), "compose", "-f", &file.to_string_lossy(), "up", "-d"]);
        Err(Error::needs_user(Cause::SERVICE, problem).hint(Hint::StartCompose(start)))
    }

    /// Returns the service's containers, including those that are stopped.
    pub fn containers(&self) -> Result<Vec<Container>> {
        let project = format!("label={PROJECT}={}", self.project);
        let service = format!("label={SERVICE}={}", self.service);
        let mut containers = self.client.containers(&["--all", "--filter", &project, "--filter", &service])?;
        containers.retain(|container| container.label("com.docker.compose.oneoff") != Some("True"));
        Ok(containers)
    }

    /// Describes the service as systemd would describe a unit.
    pub fn state(&self) -> Result<UnitState> {
        let Some(container) = self.containers()?.into_iter().max_by_key(Container::is_running) else {
            return Ok(UnitState { was_told_to_stop: true, ..UnitState::default() });
        };
        let state = &container.state;
        let was_stopped = EXIT_CODES_OF_A_STOP.contains(&state.exit_code) && !state.was_out_of_memory;
        let activity = match state.status.as_str() {
            "running" => Activity::Running,
            "restarting" => Activity::Restarting,
            "removing" | "stopping" => Activity::Stopping,
            _ if was_stopped => Activity::Stopped,
            _ => Activity::Failed,
        };
        Ok(UnitState {
            activity,
            restarts: container.restart_count,
            result: format!("{}, status {}", if was_stopped { "success" } else { "exit-code" }, state.exit_code),
            invocation: format!("{} {}", container.id, state.started_at),
            was_told_to_stop: matches!(activity, Activity::Stopped | Activity::Stopping),
            ..UnitState::default()
        })
    }

    /// Fails unless `compose` could make the container again as it is. A variable of the owner's shell would be missing
    /// from the new container, and that may be its API key.
    pub fn require_repeatable(&self) -> Result<()> {
        let output = self.client.attempt(self.command().arg("config"))?;
        let unset = output.stderr.lines().find(|line| has_any(line, &["variable is not set"]));
        let service = self.service.clone();
        let problem = if let Some(warning) = unset {
            Problem::ComposeFails { service, reason: last_complaint(warning) }
        } else if !output.ending.is_success() {
            Problem::ComposeFails { service, reason: last_complaint(&output.stderr) }
        } else if let Some(name) = self.secret_missing_from(&output.stdout)? {
            Problem::ComposeLacksValue { service, variable: text::excerpt(&name) }
        } else {
            return Ok(());
        };
        Err(Error::needs_user(Cause::SERVICE, problem).hint(Hint::MendCompose))
    }

    /// Returns the name of a secret that the running container has, and that the resolved `config` lacks.
    fn secret_missing_from(&self, config: &str) -> Result<Option<String>> {
        // podman-compose prints only the name of a file of variables, so its values cannot be compared.
        if config.contains("env_file") {
            return Ok(None);
        }
        for container in self.containers()?.iter().filter(|container| container.is_running()) {
            let mut secrets = container.own_variables()?;
            secrets.retain(|name, value| process::is_secret(name, value) && !name.to_uppercase().ends_with("_PROXY"));
            let words = container.args.iter().flat_map(|word| word.split_whitespace());
            for (flag, value) in words.tuple_windows().filter(|(flag, _)| *flag == "--api-key") {
                secrets.insert(flag.into(), value.into());
            }
            if let Some((name, _)) = secrets.into_iter().find(|(_, value)| !is_spelt_in(config, value)) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Starts the container that is there if it has the right image, so that it keeps its logs and downloads.
    pub fn start(&self) -> Result<()> {
        let containers = self.containers()?;
        let mut is_current = !containers.is_empty();
        for container in &containers {
            let wanted = self.client.image(container.image_name())?.and_then(|image| image.id());
            is_current &= wanted == container.image_id();
        }
        let mut command = self.client.lasting_command();
        if is_current {
            command.arg("start").args(containers.iter().map(|container| &container.id));
        } else {
            command = self.in_project(command);
            command.args(["up", "--detach", "--no-deps", "--force-recreate", &self.service]);
        }
        self.client.output_of(&mut command).map(drop)
    }

    /// The command line that starts the service, for when gfxup is no longer there to do it.
    pub fn start_line(&self) -> Vec<OsString> {
        let mut line = self.client.lasting_words();
        line.extend(self.project_flags());
        line.extend(["up", "--detach", "--no-deps", &self.service].map(OsString::from));
        line
    }

    pub fn log_command(&self, lines: usize) -> Command {
        let mut command = self.command();
        command.args(["logs", "--no-color", "--tail", &lines.to_string(), &self.service]);
        command
    }

    fn command(&self) -> Command {
        self.in_project(self.client.command())
    }

    fn in_project(&self, mut command: Command) -> Command {
        command.args(self.project_flags());
        if self.folder.is_dir() {
            command.current_dir(&self.folder);
        }
        command
    }

    fn project_flags(&self) -> Vec<OsString> {
        let mut flags: Vec<OsString> = vec!["compose".into(), "--project-name".into(), self.project.clone().into()];
        if self.files.first().and_then(|file| file.parent()) != Some(&self.folder) {
            flags.extend(["--project-directory".into(), self.folder.clone().into()]);
        }
        for file in &self.files {
            flags.extend(["--file".into(), file.into()]);
        }
        for file in &self.variable_files {
            flags.extend(["--env-file".into(), file.into()]);
        }
        flags
    }
}

fn paths_in_label(container: &Container, label: &str, folder: &Path) -> Vec<PathBuf> {
    let paths = container.label(label).unwrap_or_default().split(',').filter(|path| !path.is_empty());
    paths.map(|path| folder.join(path)).unique().collect()
}

/// Only letters and digits are compared, since YAML and compose each have their own ways to escape the rest.
fn is_spelt_in(config: &str, value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).all(|part| config.contains(part))
}
