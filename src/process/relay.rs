//! Runs a tool as if it had been started directly, while listening to its standard error.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::Ending;
use super::interrupt::is_ignored;

/// The tool keeps our input, output and process group. Its standard error passes through `listen` unchanged, and is
/// a terminal if ours is. Returns its process id too.
pub fn relay(mut command: Command, mut listen: impl FnMut(&[u8]) + Send + 'static) -> io::Result<(Ending, u32)> {
    let (ours, theirs) = match io::stderr().is_terminal().then(terminal) {
        Some(Ok(pair)) => pair,
        _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
    };
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.stderr(theirs).spawn()?;
    drop(command);
    forward_signals(child.id().cast_signed(), Repeats::Forwarded)?;

    let (busy, drained) = mpsc::channel::<()>();
    super::detach(move || {
        let mut source = File::from(ours);
        let mut buffer = [0; 32 << 10];
        loop {
            match source.read(&mut buffer) {
                Ok(count @ 1..) if io::stderr().write_all(&buffer[..count]).is_ok() => listen(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        drop((listen, busy));
    })?;
    let ending = child.wait()?.into();
    // Something that the tool started may keep the stream open; a slow reader of ours holds the lock.
    let _ = drained.recv_timeout(Duration::from_secs(2));
    drop(io::stderr().lock());
    Ok((ending, child.id()))
}

/// Runs a program with this process's own streams, and passes on the signals that are sent to this process.
pub fn run_in_foreground(mut command: Command) -> io::Result<Ending> {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn()?;
    forward_signals(child.id().cast_signed(), Repeats::Forwarded)?;
    Ok(child.wait()?.into())
}

/// The same, for the first process of a container.
pub fn run_as_first_process(mut command: Command) -> io::Result<Ending> {
    let mut child = command.spawn()?;
    forward_signals(child.id().cast_signed(), Repeats::Dropped)?;
    Ok(child.wait()?.into())
}

/// What becomes of a second SIGTERM, which llama-server takes as an order to quit at once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Repeats {
    Forwarded,
    /// When systemd stops a unit, the launcher, the engine's client and its monitor each pass the same signal on.
    Dropped,
}

fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    // The real terminal does the newline translation.
    let mut modes = tcgetattr(&theirs)?;
    modes.make_raw();
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    tcsetwinsize(&theirs, tcgetwinsize(io::stderr().as_fd())?)?;
    Ok((ours, theirs))
}

/// Passes on what `kill` sends us. What the terminal sends has reached the tool already, and llama-server takes a
/// second Ctrl-C as an order to quit at once.
fn forward_signals(child: i32, repeats: Repeats) -> io::Result<()> {
    static WAS_TERMINATED: AtomicBool = AtomicBool::new(false);
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2].into_iter().filter(|signal| !is_ignored(*signal))
    {
        // SAFETY: the handler only uses an atomic flag and `kill`, which are async-signal-safe.
        unsafe {
            signal_hook_registry::register_sigaction(signal, move |info| {
                let is_repeat = signal == SIGTERM && WAS_TERMINATED.swap(true, Ordering::Relaxed);
                let is_from_terminal = info.si_code == libc::SI_KERNEL && signal != SIGHUP;
                if !is_from_terminal && (!is_repeat || repeats == Repeats::Forwarded) {
                    libc::kill(child, signal);
                }
            })
        }?;
    }
    Ok(())
}
