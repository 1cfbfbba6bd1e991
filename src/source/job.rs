//! Runs one CMake step, following its own counts and keeping its log.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process::{Deadline, Ending, Signal, Supervised};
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
    let problem =
        Problem::CompileFailed { step: label.into(), reason: first_error(&whole).unwrap_or(format!("cmake {ending}")) };
    Err(blame(&whole, ending, problem).hint(Hint::ReadLog(log.path().into())))
}

/// A compiler that ran out of something, or was killed, has found no fault in the source.
fn blame(log: &str, ending: Ending, problem: Problem) -> Error {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
    let was_killed = [
        "Killed signal",
        "command: Killed",
        "] Killed",
        "\nKilled",
        "code=137",
        "Error 137",
        "due to signal 9",
        "terminated with signal 9",
    ];
    let was_starved = ["out of memory", "virtual memory exhausted", "Cannot allocate memory", "std::bad_alloc"];
    match ending {
        _ if says(&["No space left on device", "Disk quota exceeded"]) => Error::disk_full(problem),
        _ if says(&was_killed) || says(&was_starved) || ending == Ending::Killed(Signal(libc::SIGKILL)) => {
            Error::needs_user(Cause::OOM_KILLED, problem).hint(Hint::FewerJobs)
        }
        _ if says(&["Too many open files", "Resource temporarily unavailable"]) => {
            Error::needs_user(Cause::RESOURCE_LIMIT, problem).hint(Hint::RaiseLimit)
        }
        Ending::Exited(_) if !says(&["interrupted by user", "Terminated signal", "command: Terminated"]) => {
            Error::failed(Cause::BUILD_FAILED, problem)
        }
        _ => Error::needs_user(Cause::INTERRUPTED, problem).hint(Hint::TryLater),
    }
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
