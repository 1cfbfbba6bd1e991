//! The user's own test of a release.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use fs_err::os::unix::fs::OpenOptionsExt;

use crate::digest::{Key, Sha256};
use crate::engine::{Checked, Site};
use crate::environment::{self, Inherited};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process::{Deadline, Ending, Scratch, Supervised};
use crate::progress::Unit;
use crate::{diagnose, text};

/// A larger file among the command's words is a model, not a script.
const LARGEST_SCRIPT: u64 = 16 << 20;

/// Changes with the words, and with any script that they name.
pub fn digest(words: &[OsString]) -> Sha256 {
    let inside = words.iter().filter_map(|word| shlex::split(word.to_str()?)).flatten().map(PathBuf::from);
    let named =
        words.first().and_then(|program| which::which(program).ok()).into_iter().chain(words.iter().map(PathBuf::from));
    let is_program =
        |path: &PathBuf| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() || path.extension().is_some();
    let files = named
        .chain(inside.filter(is_program))
        .filter(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_SCRIPT));
    Key::default().with(text::shell_line(words)).with_all(files.filter_map(|path| Sha256::of_file(&path).ok())).finish()
}

/// Runs it with launchers of this build first on its `PATH`. What it prints may hold secrets, so only the cause is kept.
pub fn run(site: &Site, words: &[OsString], build: &Checked) -> Result<(Ending, Cause)> {
    let layout = build.files.layout().ok_or_else(|| Error::usage(Problem::BisectingImage))?;
    let launchers = Scratch::for_programs(1 << 20)?;
    let found =
        environment::environment(build.proven.plan(), &layout.root, &site.host.topology, &Inherited::from_process());
    let settings = found.changes.iter().map(|(name, value)| {
        value.as_ref().map_or(format!("unset {name}\n"), |value| format!("export {name}={}\n", text::shell_word(value)))
    });
    let settings = text::join(settings, "");
    for tool in &layout.tools {
        let mut script =
            fs_err::OpenOptions::new().write(true).create_new(true).mode(0o755).open(launchers.path().join(tool))?;
        write!(script, "#!/bin/sh\n{settings}exec {} \"$@\"\n", text::shell_word(layout.bin().join(tool)))?;
    }
    let path = [launchers.path().as_os_str(), &std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())]
        .join(OsStr::new(":"));
    let _working = site.context.progress.meter(&format!("running `{}`", text::shell_line(words)), Unit::Steps);
    let unstartable = |error: std::io::Error| {
        Error::usage(Problem::CannotStart { program: words[0].clone().into(), reason: error.to_string() })
            .hint(Hint::CheckPath)
    };
    let output = Supervised::spawn_tree(Command::new(&words[0]).args(&words[1..]).env("PATH", path))
        .map_err(unstartable)?
        .wait(Deadline::total(Duration::from_secs(24 * 3600)));
    site.context.progress.detail(&output.log());
    let cause = diagnose::diagnose(&output.log(), Some(output.ending)).root_cause();
    Ok((output.ending, cause.unwrap_or(Cause::COMMAND_FAILED)))
}
