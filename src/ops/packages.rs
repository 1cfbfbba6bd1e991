//! Installs system packages, only with the user's consent and never by waiting for an answer that cannot come.

use std::process::{Command, Stdio};

use super::run::{Consent, Context, Run};
use crate::cause::Cause;
use crate::error::Result;
use crate::evaluate::Grounds;
use crate::{packages, text};

#[derive(PartialEq, Eq)]
pub enum Offer {
    /// The packages are there now.
    Taken,
    Left,
}

/// Offers the packages that would lift a rejection. If they are not installed, the commands become remedies.
pub fn offer(run: &mut Run, grounds: &Grounds) -> Result<Offer> {
    let remedy = packages::remedy(&run.host, &grounds.missing);
    if remedy.is_some() || grounds.cause == Cause::MISSING_TOOLCHAIN {
        run.story.needs_user.get_or_insert(grounds.cause.clone());
    }
    let Some(remedy) = remedy else { return Ok(Offer::Left) };
    let is_first_time = !remedy.hints.iter().all(|hint| run.story.remedies.contains(hint));
    run.story.remedies.extend(grounds.hints.iter().cloned().chain(remedy.hints));
    // Further hints are for what no package can mend.
    let may_ask = is_first_time && grounds.hints.is_empty() && !run.context.catalog.client.is_offline;
    if !may_ask || !run_as_root(run.context, &remedy.commands, &grounds.detail) {
        return Ok(Offer::Left);
    }
    crate::elf::platform::reload();
    (run.host, run.story.needs_user) = (run.context.store.host()?, None);
    Ok(Offer::Taken)
}

fn run_as_root(context: &Context, commands: &[Vec<String>], why: &str) -> bool {
    let (progress, escalator) = (context.progress, packages::escalator());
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
    let was_asked = context.consent == Consent::Ask;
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
