//! A child in a process group of its own, with no input, bounded output and a deadline.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rustix::process::{Pid, Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::clock::Clock;
use super::group::{end_group, within};
use super::interrupt::leftovers;
use super::pulse::{self, Pulse};
use super::{Ending, adapt_to_parent, detach};

/// Of each stream, the start and the end are kept.
const KEPT_BYTES: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(4);
/// A shorter pause before the deadline may be honest waiting.
const SHORTEST_HANG: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub struct Deadline {
    pub total: Duration,
    /// Gives up sooner on a process that uses neither the CPU nor the disk for this long.
    pub idle: Duration,
    /// And on one that uses the CPU, but shows no other progress for this long.
    pub spinning: Duration,
}

impl Deadline {
    pub fn total(total: Duration) -> Self {
        Self { total, idle: total, spinning: total }
    }
}

pub struct Output {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
    /// Whether gfxup itself was stopped meanwhile.
    pub was_interrupted: bool,
}

impl Output {
    pub fn log(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }
}

pub struct Supervised {
    child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    clock: Clock,
    pulse: Pulse,
    /// Held for its input, whose closing sets it off.
    watchdog: Option<Child>,
}

impl Supervised {
    /// Must be called on a thread that outlives the child, which the kernel kills when that thread ends.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // A piped core handler ignores a limit of 0, but takes 1 to mean no dump.
                let _ = setrlimit(Resource::Core, Rlimit { current: Some(1), maximum: Some(1) });
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        adapt_to_parent();
        let mut registry = leftovers();
        let mut child = (|| command.spawn())
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20))
            .when(|error| error.kind() == io::ErrorKind::ExecutableFileBusy)
            .call()?;
        registry.groups.insert(child.id().cast_signed());
        drop(registry);
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let supervised =
            Self { child, streams: Default::default(), clock: Clock::start(), pulse: Pulse::default(), watchdog: None };
        drain(stdout, Arc::clone(&supervised.streams[0]))?;
        drain(stderr, Arc::clone(&supervised.streams[1]))?;
        Ok(supervised)
    }

    /// For a child with children of its own, which the kernel would not kill along with gfxup. A shell in the same
    /// group waits for our end of a pipe to close, and then ends the group.
    pub fn spawn_tree(command: &mut Command) -> io::Result<Self> {
        let mut supervised = Self::spawn(command)?;
        supervised.watchdog = Command::new("/bin/sh")
            .args(["-c", "read -r _; trap '' TERM; kill -TERM 0; sleep 1; kill -KILL 0"])
            .process_group(supervised.child.id().cast_signed())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok();
        Ok(supervised)
    }

    /// How the child ended, if it has or if it is past `deadline`. Sleeps briefly otherwise.
    pub fn poll(&mut self, deadline: Deadline) -> Option<Ending> {
        let ending = self.look(deadline);
        if ending.is_none() {
            sleep(POLL);
        }
        ending
    }

    /// The same as `poll`, but it returns at once.
    pub fn look(&mut self, deadline: Deadline) -> Option<Ending> {
        let status = {
            let _not_while_interrupted = leftovers();
            self.child.try_wait()
        };
        if let Ok(Some(status)) = status {
            return Some(status.into());
        }
        let now = self.clock.now();
        let printed =
            self.streams.iter().map(|stream| stream.lock().unwrap_or_else(PoisonError::into_inner).len() as u64).sum();
        let (idle, stalled) = self.pulse.take(self.child.id(), printed, now);
        if now > deadline.total || idle > deadline.idle || stalled > deadline.spinning {
            return Some(match () {
                () if pulse::is_stopped(self.child.id()) => Ending::Stopped,
                () if idle >= SHORTEST_HANG || stalled > deadline.spinning.max(SHORTEST_HANG) => Ending::Hung(stalled),
                () => Ending::OutOfTime(now),
            });
        }
        None
    }

    pub fn wait(mut self, deadline: Deadline) -> Output {
        loop {
            if let Some(ending) = self.poll(deadline) {
                return self.finish(ending);
            }
        }
    }

    /// Waits for at most `limit`, until standard output or error satisfies `is_enough`.
    pub fn wait_for_output(&self, limit: Duration, is_enough: impl Fn(&str) -> bool) {
        let copy = |stream: &Mutex<Vec<u8>>| stream.lock().unwrap_or_else(PoisonError::into_inner).clone();
        within(limit, || self.streams.iter().any(|stream| is_enough(&String::from_utf8_lossy(&copy(stream)))));
    }

    /// What has been printed since the last call, standard output first.
    pub fn take_output(&self) -> [Vec<u8>; 2] {
        self.streams
            .each_ref()
            .map(|stream| std::mem::take(&mut *stream.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Stops whatever is left of the group, and collects what it printed.
    pub fn finish(mut self, ending: Ending) -> Output {
        self.stop();
        // A grandchild that left the group may hold the pipes open for ever.
        within(Duration::from_secs(2), || self.streams.iter().all(|stream| Arc::strong_count(stream) == 1));
        let [stdout, stderr] = self.take_output().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Output { ending, stdout, stderr, was_interrupted: self.clock.was_stopped }
    }

    fn stop(&mut self) {
        let group = Pid::from_child(&self.child);
        if !leftovers().groups.contains(&group.as_raw_nonzero().get()) {
            return;
        }
        end_group(group);
        leftovers().groups.remove(&group.as_raw_nonzero().get());
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.stop();
    }
}

fn drain(pipe: Option<impl Read + Send + 'static>, sink: Arc<Mutex<Vec<u8>>>) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    detach(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            let mut kept = sink.lock().unwrap_or_else(PoisonError::into_inner);
            kept.extend_from_slice(&buffer[..count]);
            if kept.len() > KEPT_BYTES {
                kept.drain(KEPT_BYTES / 4..KEPT_BYTES * 3 / 4);
            }
        }
    })
}
