//! Decides whose fault it is that a run ended badly: the build's, gfxup's own, or that of a bad moment.

use std::time::Duration;

use crate::checks::{Check, Fault, Name};
use crate::diagnose::{self, Confidence};
use crate::error::Cause;
use crate::process::{Deadline, Ending, Limit, Output};
use crate::text;

/// A cold Vulkan shader cache has taken a minute on a slow device. A process that gets nowhere is given up on far sooner.
pub const PATIENCE: Deadline =
    Deadline { total: Duration::from_secs(240), idle: Duration::from_secs(25), spinning: Duration::from_secs(30) };

/// The failures that a sound build can have on a bad night.
const TRANSIENT: [Cause; 5] =
    [Cause::OUT_OF_VRAM, Cause::GPU_HANG, Cause::VULKAN_DEVICE_LOST, Cause::OOM_KILLED, Cause::OUT_OF_MEMORY];

pub fn of_run(name: Name, seen: &str, output: &Output, fallback: Cause, deadline: Deadline) -> Check {
    let diagnosis = diagnose::diagnose(&output.log(), Some(output.ending));
    let was_given_up_on = matches!(output.ending, Ending::Hung(_) | Ending::OutOfTime(_));
    let (cause, line) = match diagnosis.root_cause() {
        _ if was_given_up_on && diagnosis.confidence != Some(Confidence::Certain) => (Cause::GPU_HANG, None),
        Some(cause) => (cause, diagnosis.evidence.first().cloned().filter(|line| !line.starts_with("the process"))),
        // After a signal, the last line printed is only where it had got to.
        None if output.ending.signal().is_some_and(|signal| signal.0 != libc::SIGABRT) => (fallback, None),
        None => (fallback, last_words(&output.stderr)),
    };
    let (cause, fault) = assign(cause, output.ending, deadline);
    Check::stopped(name, fault, cause, line.map_or(seen.into(), |line| format!("{seen}: {line}")))
}

/// Picks the line of a log that best explains its end. An assertion comes first, as the logger's thread may have
/// written older lines after it. Next comes the last complaint near the end, and then the last line that is more than a
/// fragment.
fn last_words(log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().rev().filter(|line| line.split_whitespace().count() > 2).collect();
    let assertion = lines.iter().find(|line| line.contains("GGML_ASSERT"));
    if let Some((path, rest)) = assertion.and_then(|line| line.rsplit_once(": GGML_")) {
        let file = path.rsplit('/').next().unwrap_or(path);
        return Some(text::excerpt(&format!("{file}: GGML_{rest}")));
    }
    let complaint = lines.iter().take(12).find(|line| is_complaint(line));
    complaint.or(lines.first()).copied().or(log.lines().last()).map(text::excerpt)
}

fn is_complaint(line: &str) -> bool {
    ["error", "failed", "what()"].iter().any(|word| line.to_lowercase().contains(word))
}

/// Takes the blame off the build if a tight `ulimit` could explain the failure.
pub fn excuse(check: &mut Check, limit: Limit) {
    let is_explained = (check.name >= Name::Start || limit.hampers_reading())
        && ![Some(Cause::GARBAGE_OUTPUT), Some(Cause::MISSING_FEATURE)].contains(&check.cause);
    if check.blocks() && is_explained {
        let detail = format!("{limit}, and under that {}", check.detail);
        let excused = Check::stopped(check.name, Fault::Ours, Cause::RESOURCE_LIMIT, detail);
        *check = Check { ordering: check.ordering, variant: check.variant.take(), ..excused };
    }
}

/// Assigns the fault for the user's own command, whose shell reports a killed child by an exit code.
pub fn of_command(cause: Cause, ending: Ending) -> (Cause, Fault) {
    assign(cause, if let Ending::Exited(code) = ending { Ending::from_reported(code) } else { ending }, PATIENCE)
}

fn assign(cause: Cause, ending: Ending, deadline: Deadline) -> (Cause, Fault) {
    match ending {
        Ending::Stopped => (Cause::INTERRUPTED, Fault::Ours),
        Ending::OutOfTime(_) if deadline.total < PATIENCE.total => (Cause::PROBE_TIMEOUT, Fault::Ours),
        Ending::Hung(stall) if stall < PATIENCE.idle && deadline.total < PATIENCE.total => (cause, Fault::ShortTimeout),
        Ending::Killed(signal) => match signal.0 {
            libc::SIGKILL if TRANSIENT.contains(&cause) => (cause, Fault::Transient),
            libc::SIGKILL => (Cause::OOM_KILLED, Fault::Transient),
            libc::SIGXCPU | libc::SIGXFSZ => (Cause::RESOURCE_LIMIT, Fault::Ours),
            libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT => (Cause::INTERRUPTED, Fault::Ours),
            _ => by_cause(cause),
        },
        _ => by_cause(cause),
    }
}

pub fn by_cause(cause: Cause) -> (Cause, Fault) {
    let fault = if TRANSIENT.contains(&cause) {
        Fault::Transient
    } else if [Cause::RESOURCE_LIMIT, Cause::DISK_FULL, Cause::PORT_IN_USE].contains(&cause) {
        Fault::Ours
    } else {
        Fault::Build
    };
    (cause, fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Signal;

    #[test]
    fn each_way_to_end_is_somebodys_fault() {
        let seconds = Duration::from_secs;
        let killed = |number| Ending::Killed(Signal(number));
        let abort = killed(libc::SIGABRT);
        let short = Deadline::total(seconds(6));
        for (log, ending, deadline, cause, fault) in [
            ("", killed(libc::SIGSEGV), PATIENCE, "inference-crash", Fault::Build),
            ("Memory access fault by GPU node-1", abort, PATIENCE, "gpu-memory-fault", Fault::Build),
            ("ROCm error: CUBLAS_STATUS_ALLOC_FAILED", abort, PATIENCE, "out-of-vram", Fault::Transient),
            ("HW Exception by GPU node-1 reason :GPU Hang", abort, PATIENCE, "gpu-hang", Fault::Transient),
            ("what(): vk::Queue::submit: ErrorDeviceLost", abort, PATIENCE, "vulkan-device-lost", Fault::Transient),
            ("what(): std::bad_alloc", abort, PATIENCE, "out-of-memory", Fault::Transient),
            ("", killed(libc::SIGKILL), PATIENCE, "oom-killed", Fault::Transient),
            ("", Ending::Hung(seconds(25)), PATIENCE, "gpu-hang", Fault::Transient),
            ("", Ending::OutOfTime(seconds(240)), PATIENCE, "gpu-hang", Fault::Transient),
            ("", Ending::Hung(seconds(5)), short, "gpu-hang", Fault::ShortTimeout),
            ("", Ending::OutOfTime(seconds(6)), short, "probe-timeout", Fault::Ours),
            ("", killed(libc::SIGTERM), PATIENCE, "interrupted", Fault::Ours),
            ("", Ending::Stopped, PATIENCE, "interrupted", Fault::Ours),
            (
                "error while loading shared libraries: a.so: cannot open shared object file: Error 24",
                Ending::Exited(127),
                PATIENCE,
                "resource-limit",
                Fault::Ours,
            ),
            (
                "error while loading shared libraries: a.so: failed to map segment from shared object",
                Ending::Exited(127),
                PATIENCE,
                "out-of-memory",
                Fault::Transient,
            ),
            ("cannot write cache: No space left on device", Ending::Exited(1), PATIENCE, "disk-full", Fault::Ours),
        ] {
            let output = Output { ending, stdout: String::new(), stderr: log.into(), was_interrupted: false };
            let check = of_run(Name::Inference, "", &output, Cause::INFERENCE_CRASH, deadline);
            assert_eq!(
                (check.cause.unwrap().to_string().as_str(), check.fault),
                (cause, Some(fault)),
                "{log} {ending}"
            );
        }
    }
}
