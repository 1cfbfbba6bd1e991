//! Installs system packages, only with the user's consent and never by waiting for an answer that cannot come.

use std::process::{Command, Stdio};

use super::Session;
use crate::cause::Cause;
use crate::error::Result;
use crate::host::Host;
use crate::{packages, text};

impl Session<'_> {
    /// Returns whether the packages for `missing` were installed. If not, the commands become hints.
    pub(super) fn get_packages(&mut self, missing: &[String], why: &str, cause: Cause) -> Result<bool> {
        let Some(remedy) = packages::remedy(&self.host, missing) else { return Ok(false) };
        let is_first_time = !self.asked.iter().any(|earlier| earlier == missing);
        self.asked.push(missing.into());
        if is_first_time && !self.context.catalog.client.is_offline && self.run_as_root(&remedy.commands, why) {
            crate::elf::platform::reload();
            self.host = Host::detect()?;
            return Ok(true);
        }
        self.needs_user.get_or_insert(cause);
        self.instruct(remedy.hints);
        Ok(false)
    }

    fn run_as_root(&self, commands: &[Vec<String>], why: &str) -> bool {
        let (progress, escalator) = (self.context.progress, packages::escalator());
        let has_manager = commands.last().is_some_and(|command| which::which(&command[0]).is_ok());
        if !has_manager || (escalator.is_none() && !packages::is_root()) {
            return false;
        }
        let shown = text::join(
            commands
                .iter()
                .map(|command| text::shell_line(escalator.into_iter().chain(command.iter().map(String::as_str)))),
            "; ",
        );
        let was_asked = !self.context.has_consent;
        if was_asked && progress.confirm(&format!("{why}\nThis would mend it:\n  {shown}\nRun it now?")) != Some(true) {
            return false;
        }
        progress.step(&format!("running `{shown}`"));
        let mut has_succeeded = false;
        for words in commands {
            // Without someone who has just answered a question, a password prompt would hang.
            let escalation =
                escalator.into_iter().flat_map(|program| [Some(program), (!was_asked).then_some("-n")]).flatten();
            let mut words = escalation.chain(words.iter().map(String::as_str));
            let mut command = Command::new(words.next().unwrap_or_default());
            // Our input may be the rest of a piped script, and our output a JSON document.
            command.args(words).stdin(Stdio::null()).stdout(std::io::stderr()).env("DEBIAN_FRONTEND", "noninteractive");
            has_succeeded =
                command.env_remove("GITHUB_TOKEN").env_remove("GH_TOKEN").status().is_ok_and(|status| status.success());
        }
        if !has_succeeded {
            progress.warn("the packages were not installed");
        }
        has_succeeded
    }
}
