//! Shows one child another file in place of the system's, in a mount namespace of its own.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null;

use rustix::fs::{Mode, OFlags};
use rustix::process::{getegid, geteuid};

#[derive(Clone)]
pub struct Overlay {
    shown: CString,
    covered: Vec<CString>,
    /// What to write where, so that the child stays who it is in a user namespace.
    identity: [(&'static CStr, String); 3],
}

impl Overlay {
    /// `None` if this user may not make a namespace.
    pub fn new(shown: &Path, covered: &[PathBuf]) -> Option<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes()).ok();
        let user = geteuid().as_raw();
        let group = getegid().as_raw();
        let overlay = Self {
            shown: text(shown)?,
            covered: covered.iter().map(|path| text(path)).collect::<Option<_>>()?,
            identity: [
                (c"/proc/self/setgroups", "deny".into()),
                (c"/proc/self/uid_map", format!("{user} {user} 1")),
                (c"/proc/self/gid_map", format!("{group} {group} 1")),
            ],
        };
        let mut nothing = Command::new("/bin/sh");
        overlay.apply(nothing.args(["-c", ":"]));
        super::output_of(&mut nothing).map(|_| overlay)
    }

    pub fn apply(&self, command: &mut Command) {
        let overlay = self.clone();
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(move || overlay.enter()) };
    }

    fn enter(&self) -> io::Result<()> {
        let checked = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        // SAFETY: the child has one thread, and shares no descriptor table with anyone.
        let unshare = |flags| checked(unsafe { libc::unshare(flags) });
        // SAFETY: each pointer is null or to a string that outlives the call.
        let mount = |from, to: &CStr, flags| checked(unsafe { libc::mount(from, to.as_ptr(), null(), flags, null()) });
        if unshare(libc::CLONE_NEWNS).is_err() {
            unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
            for (path, content) in &self.identity {
                rustix::io::write(rustix::fs::open(*path, OFlags::WRONLY, Mode::empty())?, content.as_bytes())?;
            }
        }
        // Without this, the mounts below would show in the rest of the system.
        mount(null(), c"/", libc::MS_REC | libc::MS_SLAVE)?;
        self.covered.iter().try_for_each(|path| mount(self.shown.as_ptr(), path, libc::MS_BIND))
    }
}
