//! Installs system packages. It needs the user's consent, and never waits for an answer when nobody is there.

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
    // A rejection with hints of its own needs more than packages, so the user is not asked then.
    let may_ask = is_first_time && reason.hints.is_empty() && !site.context.catalog.client.is_offline;
    if !may_ask || !run_as_root(site.context, &remedy.commands, &reason.detail) {
        return Ok(Fixed::No);
    }
    crate::elf::platform::reload();
    site.host = site.context.store.host()?;
    fixes.needs_user = None;
    Ok(Fixed::Yes)
}

/// Returns whether the last command, which installs the packages, has succeeded.
fn run_as_root(context: &Context, commands: &[Vec<String>], why: &str) -> bool {
    let progress = context.progress;
    let escalator = packages::escalator();
    let has_manager = commands.last().is_some_and(|command| which::which(&command[0]).is_ok());
    if !has_manager || (escalator.is_none() && !process::is_root()) {
        return false;
    }
    let mut prefix = Vec::from_iter(escalator);
    let lines =
        commands.iter().map(|words| text::shell_line(prefix.iter().copied().chain(words.iter().map(String::as_str))));
    let shown = text::join(lines, "; ");
    if context.consent == Consent::Ask {
        if progress.confirm(&format!("{why}\nThis would mend it:\n  {shown}\nRun it now?")) != Some(true) {
            return false;
        }
    } else if escalator.is_some() {
        // Nobody may be there to type a password, so sudo must not ask for one.
        prefix.push("-n");
    }

    progress.step(&format!("running `{shown}`"));
    let mut has_succeeded = false;
    for words in commands {
        let mut words = prefix.iter().copied().chain(words.iter().map(String::as_str));
        let mut command = Command::new(words.next().unwrap_or_default());
        // gfxup's input may be the rest of a piped script, and its output may be a JSON document.
        command.args(words).stdin(Stdio::null()).stdout(std::io::stderr());
        command.env("DEBIAN_FRONTEND", "noninteractive").env_remove("GITHUB_TOKEN").env_remove("GH_TOKEN");
        has_succeeded = command.status().is_ok_and(|status| status.success());
    }
    if !has_succeeded {
        progress.warn("the packages were not installed");
    }
    has_succeeded
}
