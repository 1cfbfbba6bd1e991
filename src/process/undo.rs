//! A command that runs when gfxup is done with something, even if gfxup is killed first.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::interrupt::leftovers;

/// A shell of its own waits for our end of a pipe to close. Dropping this waits for it in turn.
pub struct Undo(u32);

impl Undo {
    /// `script` gets `arguments` as its own.
    pub fn arm(script: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &format!("trap '' INT TERM HUP; read -r _; {script}"), "sh"])
            .args(arguments)
            .process_group(0);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let pid = child.id();
        leftovers().undoers.insert(pid, child);
        Ok(Self(pid))
    }

    /// The command is no longer needed.
    pub fn cancel(self) {
        let _ = leftovers().undoers.get_mut(&self.0).map(std::process::Child::kill);
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        // Held meanwhile, so that a signal does not end gfxup before the command has run.
        let mut leftovers = leftovers();
        let _ = leftovers.undoers.remove(&self.0).map(|mut child| child.wait());
    }
}
