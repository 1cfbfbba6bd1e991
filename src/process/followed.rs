//! Follows a process that gfxup did not start, in order to learn how it ends.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Ending;

pub struct Followed {
    process: Process,
    pidfd: Option<OwnedFd>,
}

impl Followed {
    pub fn new(pid: i32) -> Option<Self> {
        Some(Self {
            process: Process::new(pid).ok()?,
            pidfd: pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok(),
        })
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    pub fn has_ended(&self) -> bool {
        !self.process.is_alive()
    }

    /// `None` if the kernel does not tell. Before Linux 6.15 it forgets this once the parent has been told.
    pub fn ending(&self) -> Option<Ending> {
        let of_zombie = || self.process.stat().ok()?.exit_code;
        Some(ExitStatus::from_raw(of_zombie().or_else(|| self.recorded_status())?).into())
    }

    pub fn into_unreaped(self) -> Unreaped {
        Unreaped(self.process)
    }

    fn recorded_status(&self) -> Option<i32> {
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        // SAFETY: the structure holds only integers, for which zero is valid.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = wanted;
        // SAFETY: the request carries the size of the structure, and the kernel writes no more than that.
        let result = unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

/// A process that has ended. It stays as a zombie until its parent notices.
pub struct Unreaped(procfs::process::Process);

impl Unreaped {
    pub fn is_still_there(&self) -> bool {
        self.0.stat().is_ok()
    }
}
