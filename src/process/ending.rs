//! How a process ended, kept apart from what that may mean.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use signal_hook::low_level::signal_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(Signal),
    /// It made no progress for this long.
    Hung(Duration),
    /// It was still at work after this long.
    OutOfTime(Duration),
    /// Someone stopped it, and did not let it go on.
    Stopped,
}

impl Signal {
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let bare = name.trim_start_matches("SIG");
        (1..32).find(|number| signal_name(*number).is_some_and(|known| known[3..] == *bare)).map(Self)
    }

    /// Whether the process did something wrong, as opposed to being told to stop.
    pub fn is_crash(self) -> bool {
        [libc::SIGSEGV, libc::SIGABRT, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP].contains(&self.0)
    }
}

impl Ending {
    /// Reads an exit code as people report it: -11 from Python and 139 from a shell both mean SIGSEGV.
    pub fn from_reported(code: i32) -> Self {
        match code {
            -31..=-1 => Self::Killed(Signal(-code)),
            129..=159 => Self::Killed(Signal(code - 128)),
            // Python's -11 after passing through an unsigned byte.
            245 | 250 | 252 => Self::Killed(Signal(256 - code)),
            _ => Self::Exited(code),
        }
    }

    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }

    pub fn signal(self) -> Option<Signal> {
        if let Self::Killed(signal) = self { Some(signal) } else { None }
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Exited(status.code().unwrap_or(1)), |signal| Self::Killed(Signal(signal)))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match signal_name(self.0) {
            Some(name) => f.write_str(name),
            None => write!(f, "signal {}", self.0),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Killed(signal) => write!(f, "was killed by {signal}"),
            Self::Hung(stall) => write!(f, "made no progress for {} s", stall.as_secs()),
            Self::OutOfTime(after) => write!(f, "had not finished after {} s", after.as_secs()),
            Self::Stopped => f.write_str("was stopped from outside"),
        }
    }
}
