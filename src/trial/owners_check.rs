//! The owner's own test, which is a program that is run against a trial's server.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::subject::Request;
use crate::domain::workload::Workload;
use crate::llama::Settings;
use crate::process::{self, Deadline, Supervised};
use crate::text;

const LONGEST: Duration = Duration::from_secs(600);
const SHOWN_LINES: usize = 10;

pub trait OwnersCheck {
    /// Tests the server that listens at `url` and wants `key`.
    fn run(&self, url: &str, key: &str) -> io::Result<CheckResult>;
}

#[derive(Default, Serialize, Deserialize)]
pub struct CheckResult {
    /// How the program ended, if it did not pass.
    pub failure: Option<String>,
    /// The end of what a failed check printed. It may hold secrets, so it is shown and never stored.
    pub last_lines: Vec<String>,
}

/// The check as a program of this machine.
pub struct CheckProgram {
    path: PathBuf,
    settings: Settings,
    limit: Duration,
}

impl CheckProgram {
    pub fn of(workload: &Workload, request: &Request) -> Option<Self> {
        let path = workload.check.clone()?;
        Some(Self { path, settings: workload.line.settings(), limit: request.limit.unwrap_or(LONGEST) })
    }

    fn command(&self, url: &str, key: &str) -> Command {
        let Settings { account, home, folder, container, .. } = &self.settings;
        let mut command =
            if account.is_some() { process::without_secrets(&self.path) } else { Command::new(&self.path) };
        command.env("GFXUP_URL", url).env("GFXUP_API_KEY", key);
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        // The folders of a line that runs in a container mean nothing on this machine.
        let is_local = container.is_none();
        command.current_dir(if is_local && folder.is_dir() { folder } else { Path::new("/") });
        if is_local && let Some(home) = home {
            command.env("HOME", home);
        }
        if let Some(account) = account {
            account.apply(&mut command);
        }
        command
    }
}

impl OwnersCheck for CheckProgram {
    fn run(&self, url: &str, key: &str) -> io::Result<CheckResult> {
        let output = match Supervised::spawn_tree(&mut self.command(url, key)) {
            Ok(child) => child.wait(Deadline::total(self.limit)),
            Err(error) => {
                let failure = format!("could not be started: {}", text::excerpt(&error.to_string()));
                return Ok(CheckResult { failure: Some(failure), last_lines: Vec::new() });
            }
        };
        if output.ending.is_success() {
            return Ok(CheckResult::default());
        }
        let log = output.log().replace(key, "KEY");
        let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let last_lines = lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().map(|line| text::excerpt(line));
        Ok(CheckResult { failure: Some(output.ending.to_string()), last_lines: last_lines.collect() })
    }
}
