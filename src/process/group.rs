//! Ends a process group, without waiting for ever.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid};

/// Asks first, since Ninja keeps its compilers in groups of their own and stops them only when it is asked to. The last
/// wait is bounded too: a task stuck in the GPU driver ignores KILL.
pub(super) fn end_group(group: Pid) {
    for (signal, patience) in [(Signal::TERM, 1), (Signal::KILL, 3)] {
        if kill_process_group(group, signal).is_err() {
            return;
        }
        within(Duration::from_secs(patience), || {
            while let Ok(Some(_)) = waitpgid(group, WaitOptions::NOHANG) {}
            test_kill_process_group(group).is_err()
        });
    }
}

pub(super) fn within(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < limit {
        sleep(Duration::from_millis(1));
    }
}
