//! Installs system packages, only with the user's consent and never by waiting for an answer that cannot come.

use std::process::{Command, Stdio};

use super::{Fixed, Fixes};
use crate::engine::context::{Consent, Context, Site};
use crate::error::{Cause, Result};
use crate::evaluate::RejectReason;
use crate::host::packages;
use crate::{process, text};

/// Offers the packages that would lift a rejection. If they are not installed, the commands become remedies.
pub fn offer(fixes: &mut Fixes, site: &mut Site, reason: &RejectReason) -> Result<Fixed> {
    let remedy = packages::remedy(&site.host, &reason.missing);
    if remedy.is_some() || reason.cause == Cause::MISSING_TOOLCHAIN {
        fixes.needs_user.get_or_insert(reason.cause.clone());
    }
    let Some(remedy) = remedy else { return Ok(Fixed::No) };
    let is_first_time = !remedy.hints.iter().all(|hint| fixes.remedies.contains(hint));
    fixes.remedies.extend(reason.hints.iter().cloned().chain(remedy.hints));
    // Further hints are for what no package can mend.
    let may_ask = is_first_time && reason.hints.is_empty() && !site.context.catalog.client.is_offline;
    if !may_ask || !run_as_root(site.context, &remedy.commands, &reason.detail) {
        return Ok(Fixed::No);
    }
    crate::elf::platform::reload();
    (site.host, fixes.needs_user) = (site.context.store.host()?, None);
    Ok(Fixed::Yes)
}

fn run_as_root(context: &Context, commands: &[Vec<String>], why: &str) -> bool {
    let (progress, escalator) = (context.progress, packages::escalator());
    let has_manager = commands.last().is_some_and(|command| which::which(&command[0]).is_ok());
    if !has_manager || (escalator.is_none() && !process::is_root()) {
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
