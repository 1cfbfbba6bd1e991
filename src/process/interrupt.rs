//! Tidies up on Ctrl-C, SIGTERM and SIGHUP. Correctness never depends on it, as SIGKILL skips it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Signal;
use super::group::end_group;

pub(super) struct Leftovers {
    pub groups: BTreeSet<i32>,
    pub folders: BTreeSet<PathBuf>,
    /// Waiting for one closes its input, which sets it off.
    pub undoers: BTreeMap<u32, std::process::Child>,
}

static LEFTOVERS: Mutex<Leftovers> =
    Mutex::new(Leftovers { groups: BTreeSet::new(), folders: BTreeSet::new(), undoers: BTreeMap::new() });

pub(super) fn leftovers() -> MutexGuard<'static, Leftovers> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on these signals kill our children, remove our scratch folders, call `last_words` and end the process.
pub fn clean_up_on_signals(last_words: fn()) {
    let heeded = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
    let (ready, waiting) = std::sync::mpsc::channel::<()>();
    // The thread takes the signals itself, so that they keep their default action if it cannot be started.
    let _ = super::detach(move || {
        let Ok(mut signals) = signal_hook::iterator::Signals::new(heeded) else { return };
        drop(ready);
        let Some(signal) = signals.forever().next() else { return };
        // Held to the end, so that no other thread starts a child or takes a killed one for a verdict.
        let mut leftovers = leftovers();
        leftovers.groups.iter().filter_map(|group| Pid::from_raw(*group)).for_each(end_group);
        leftovers.undoers.values_mut().for_each(|child| drop(child.wait()));
        for folder in &leftovers.folders {
            let _ = std::fs::remove_dir_all(folder);
        }
        last_words();
        end_by(Signal(signal));
    });
    let _ = waiting.recv();
}

/// Ends this process as `signal` would, so that a calling shell or systemd sees the truth.
pub fn end_by(signal: Signal) -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal.0);
    std::process::exit(128 + signal.0)
}

/// True under `nohup`, for one.
pub(super) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
