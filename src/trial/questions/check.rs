//! The owner's own test, run against the trial's server.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::domain::question::Question;
use crate::process::{self, Deadline, Supervised};
use crate::text;

const LONGEST: Duration = Duration::from_secs(600);
const SHOWN_LINES: usize = 10;

pub fn ask(session: &mut Session, program: &Path) -> Asked {
    let settings = session.settings;
    let mut command =
        if settings.account.is_some() { process::without_secrets(program) } else { Command::new(program) };
    command.env("GFXUP_URL", session.server.url()).env("GFXUP_API_KEY", session.server.key());
    command
        .envs(settings.home.iter().map(|home| ("HOME", home)))
        .envs([("NO_PROXY", "127.0.0.1"), ("no_proxy", "127.0.0.1")]);
    command.current_dir(if settings.folder.is_dir() { &settings.folder } else { Path::new("/") });
    settings.account.iter().for_each(|account| account.apply(&mut command));
    // What it prints may be secret, and a verdict is stored, so that is kept apart from how it ended.
    let failure = match Supervised::spawn_tree(&mut command) {
        Ok(child) => {
            let output = child.wait(Deadline::total(session.request.limit.unwrap_or(LONGEST)));
            let log = output.log().replace(session.server.key(), "KEY");
            let last_lines = log.lines().rev().filter(|line| !line.trim().is_empty()).take(SHOWN_LINES);
            if !output.ending.is_success() {
                session.run.check_output = Vec::from_iter(last_lines.map(text::excerpt)).into_iter().rev().collect();
            }
            (!output.ending.is_success()).then(|| output.ending.to_string())
        }
        Err(error) => Some(format!("could not be started: {}", text::excerpt(&error.to_string()))),
    };
    // If it has killed the server, that is the graver finding.
    session.server.send("health", None)?;
    session.run.refusals.extend(failure.clone().map(|why| (Question::Check, why)));
    Ok(failure.is_none().then_some(Answer::Answered))
}
