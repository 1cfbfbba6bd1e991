//! Runs one CMake step, following its own counts and keeping its log.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::process::{Deadline, Supervised};
use crate::progress::{Progress, Unit};
use crate::text;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub fn run(label: &str, command: &mut Command, log: &mut fs_err::File, progress: &dyn Progress) -> Result<()> {
    let line = text::shell_line(std::iter::once(command.get_program()).chain(command.get_args()));
    progress.detail(&line);
    writeln!(log, "$ {line}")?;
    let meter = progress.meter(label, Unit::Steps);
    let mut child = Supervised::spawn_tree(command)?;
    let ending = loop {
        let ending = child.poll(Deadline::total(LONGEST));
        let printed = child.take_output().concat();
        log.write_all(&printed)?;
        if let Some((done, total)) = String::from_utf8_lossy(&printed).lines().rev().find_map(count) {
            meter.set(done, Some(total));
        }
        match ending {
            Some(ending) => break ending,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    };
    log.write_all(child.finish(ending).log().as_bytes())?;
    if ending.is_success() {
        return Ok(());
    }
    let whole = text::decode(&fs_err::read(log.path())?);
    let message = format!("{label} failed: {}", first_error(&whole).unwrap_or(format!("cmake {ending}")));
    let error = if whole.contains("No space left on device") {
        Error::disk_full(message)
    } else {
        Error::failed(Cause::BUILD_FAILED, message)
    };
    let was_starved = whole.contains("Killed signal") || whole.contains("command: Killed");
    Err(error.hint(Hint::ReadLog(log.path().into())).hints(was_starved.then_some(Hint::FewerJobs)))
}

/// Ninja's `[12/343]` or Make's `[ 45%]`.
fn count(line: &str) -> Option<(u64, u64)> {
    let (inside, _) = line.strip_prefix('[')?.split_once(']')?;
    let (done, total) = inside.split_once('/').or_else(|| Some((inside.strip_suffix('%')?, "100")))?;
    Some((done.trim().parse().ok()?, total.parse().ok()?))
}

/// The first complaint of a compiler, linker or CMake, rather than the build tool's summary at the end.
pub fn first_error(log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().collect();
    let is_error = |line: &&str| {
        ["error: ", "undefined reference", "cannot find -l", "No space left", "CMake Error"]
            .iter()
            .any(|mark| line.contains(mark))
    };
    let at = lines.iter().position(is_error)?;
    // CMake gives the place first, and the message indented below it.
    let message =
        lines[at + 1..].iter().take_while(|line| lines[at].contains("CMake Error") && line.starts_with("  ")).take(3);
    // A long path would leave no room for the message.
    let start = lines[at]
        .find(':')
        .and_then(|colon| lines[at][..colon].rfind('/'))
        .filter(|_| !lines[at].contains("CMake Error"));
    Some(text::excerpt(&text::join(
        std::iter::once(&&lines[at][start.map_or(0, |slash| slash + 1)..]).chain(message),
        " ",
    )))
}
