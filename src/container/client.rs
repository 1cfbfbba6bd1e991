//! The `podman` or `docker` program, and what its failures mean for the owner.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process::{Deadline, Output, Supervised};
use crate::systemd;
use crate::text;

/// Removing a large image can take minutes on a slow disk.
const LONGEST_COMMAND: Duration = Duration::from_secs(600);

/// This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub kind: Kind,
    /// Where the program was found. A unit's `PATH` may lack that folder.
    program: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Podman,
    Docker,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
        })
    }
}

impl Client {
    /// Returns the engine that `GFXUP_ENGINE` names, or `None` if that variable is not set.
    pub fn chosen() -> Result<Option<Self>> {
        let named = std::env::var("GFXUP_ENGINE").unwrap_or_default();
        let named = named.trim();
        if named.is_empty() {
            return Ok(None);
        }
        match which::which(named).or_else(|_| which::which(named.to_lowercase())) {
            Ok(program) => Self::at(program).map(Some),
            Err(_) => Err(missing(Problem::NamedEngineMissing { name: text::excerpt(named) })),
        }
    }

    /// Returns podman if it is installed, and otherwise docker.
    pub fn installed() -> Result<Self> {
        match which::which("podman").or_else(|_| which::which("docker")) {
            Ok(program) => Self::at(program),
            Err(_) => Err(missing(Problem::NoEngine)),
        }
    }

    /// Finds an engine of this kind without running it.
    pub fn on_path(kind: Kind) -> Option<Self> {
        Some(Self { kind, program: which::which(kind.to_string()).ok()? })
    }

    /// Asks the program what it is, because many systems have a `docker` that only starts podman.
    fn at(program: PathBuf) -> Result<Self> {
        let client = Self { kind: Kind::Docker, program: std::path::absolute(program)? };
        let version = client.output(["--version"])?.to_lowercase();
        if version.contains("podman") {
            Ok(Self { kind: Kind::Podman, ..client })
        } else if version.contains("docker") {
            Ok(client)
        } else {
            Err(missing(Problem::NotAnEngine { program: client.program }))
        }
    }

    pub fn program(&self) -> PathBuf {
        if self.program.exists() { self.program.clone() } else { self.kind.to_string().into() }
    }

    pub fn command(&self) -> Command {
        without_unit_variables(Command::new(self.program()))
    }

    /// The words that start the engine for a container that is to outlive gfxup.
    ///
    /// podman has no daemon, and its helpers that forward ports would be killed when the unit ends that gfxup runs in.
    pub fn lasting_words(&self) -> Vec<OsString> {
        let mut words = if self.kind == Kind::Podman { systemd::outside_own_unit() } else { Vec::new() };
        words.push(self.program().into());
        words
    }

    pub fn lasting_command(&self) -> Command {
        let words = self.lasting_words();
        let mut command = without_unit_variables(Command::new(&words[0]));
        // With this variable, podman would leave the container's monitor in the control group that it was started in.
        command.args(&words[1..]).env_remove("INVOCATION_ID");
        command
    }

    /// Runs the engine to its end, and returns what it printed.
    pub fn output<T: AsRef<OsStr>>(&self, words: impl IntoIterator<Item = T>) -> Result<String> {
        self.output_of(self.command().args(words)).map(|output| output.stdout)
    }

    pub fn output_of(&self, command: &mut Command) -> Result<Output> {
        let output = self.attempt(command)?;
        if output.ending.is_success() { Ok(output) } else { Err(self.failure(&output.stderr)) }
    }

    /// Runs a command of the engine, whose failure is left to the caller.
    pub fn attempt(&self, command: &mut Command) -> Result<Output> {
        let child = Supervised::spawn(command).map_err(|error| self.unstartable(&error))?;
        Ok(child.wait(Deadline::total(LONGEST_COMMAND)))
    }

    /// Runs `inspect` on images or containers. Those that do not exist are left out of the result.
    pub fn inspect<T: DeserializeOwned>(&self, what: &str, names: &[&str]) -> Result<Vec<T>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let output = self.attempt(self.command().args([what, "inspect"]).args(names))?;
        let is_absent = has_any(&output.stderr, &["no such image", "no such container", "no such object", "not known"]);
        if !output.ending.is_success() && !is_absent {
            return Err(self.failure(&output.stderr));
        }
        match serde_json::from_str(&output.stdout) {
            Ok(found) => Ok(found),
            Err(_) if is_absent => Ok(Vec::new()),
            Err(error) => Err(self.failure(&format!("`inspect` answered in a form that is not known: {error}"))),
        }
    }

    pub fn unstartable(&self, error: &std::io::Error) -> Error {
        missing(Problem::EngineUnstartable { engine: self.kind.to_string(), reason: error.to_string() })
    }

    /// Turns what the engine printed into an error. No failure of the engine is ever the fault of a build.
    pub fn failure(&self, printed: &str) -> Error {
        let engine = self.kind;
        let reason = last_complaint(printed);
        if has_any(&reason, &["no space left", "disk quota exceeded"]) {
            let problem = Problem::EngineOutOfSpace { engine: engine.to_string(), reason };
            return Error::needs_user(Cause::DISK_FULL, problem).hint(Hint::FreeImageSpace(engine.to_string()));
        }
        if has_any(printed, &["daemon socket", "docker daemon", "docker api", "connect to podman"]) {
            let problem = Problem::EngineUnreachable { engine: engine.to_string(), reason };
            return Error::needs_user(Cause::CONTAINER_ENGINE, problem).hint(Hint::StartEngine(engine.to_string()));
        }
        if has_any(&reason, &["device information", "stat /dev/"]) {
            let problem = Problem::DeviceMissing { reason };
            return Error::needs_user(Cause::MISSING_DEVICE, problem).hint(Hint::CheckHost);
        }
        Error::needs_user(Cause::CONTAINER_ENGINE, Problem::EngineFailed { engine: engine.to_string(), reason })
            .hint(Hint::CheckEngine(engine.to_string()))
    }
}

fn missing(problem: Problem) -> Error {
    Error::needs_user(Cause::CONTAINER_ENGINE, problem).hint(Hint::InstallEngine)
}

pub(super) fn has_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Finds the line that says why a command failed. Warnings come before it, and advice on `--help` may follow.
pub(super) fn last_complaint(printed: &str) -> String {
    let lines: Vec<_> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    let complaint = lines.iter().rfind(|line| has_any(line, &["error"])).or(lines.last());
    let complaint = text::without_logins(complaint.unwrap_or(&"it gave no reason"));
    // An engine wraps the cause in a long chain of context, so the end of the line says the most.
    let parts: Vec<_> = complaint.split(": ").collect();
    text::excerpt(&parts[parts.len().saturating_sub(3)..].join(": "))
}

/// With these variables, podman would take a container for the main process of the unit that gfxup runs in.
fn without_unit_variables(mut command: Command) -> Command {
    command.env_remove("NOTIFY_SOCKET").env_remove("PODMAN_SYSTEMD_UNIT");
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_of_the_engine_is_named_and_is_no_builds_fault() {
        let client = Client { kind: Kind::Docker, program: "docker".into() };
        for (printed, cause) in [
            ("Cannot connect to the Docker daemon at unix:///run/docker.sock. Is it running?", Cause::CONTAINER_ENGINE),
            ("Error: stat /dev/kfd: no such file or directory", Cause::MISSING_DEVICE),
            (
                "docker: Error response from daemon: error gathering device information while adding custom device \
                 \"/dev/kfd\": no such file or directory.\nSee 'docker run --help'.",
                Cause::MISSING_DEVICE,
            ),
            ("Error: writing blob: write /var/tmp/storage1/2: no space left on device", Cause::DISK_FULL),
            ("", Cause::CONTAINER_ENGINE),
        ] {
            let error = client.failure(printed);
            assert_eq!(error.cause, cause, "{printed}");
            assert!(!error.is_candidates_fault());
        }
    }
}
