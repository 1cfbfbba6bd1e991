//! Whether a process is getting anywhere, from what `/proc` and its output show.

use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pulse {
    last_look: Duration,
    /// CPU time. A process that waits for a hung GPU may use none, or may spin.
    effort: Gauge,
    /// New memory, reading, writing and printing, none of which a spinning process does.
    progress: Gauge,
}

/// A count, and when it last rose by more than a trickle.
#[derive(Default)]
struct Gauge {
    since: Duration,
    count: u64,
}

impl Gauge {
    /// A blocked server still answers health checks, so `trickle` a second does not count. `None` always does.
    fn read(&mut self, count: Option<u64>, trickle: u64, now: Duration) {
        if count.is_none_or(|count| count > self.count + trickle * (1 + (now - self.since).as_secs())) {
            *self = Self { since: now, count: count.unwrap_or(0) };
        }
    }
}

impl Pulse {
    /// Returns how long it has made no effort, and how long no progress.
    pub fn take(&mut self, pid: u32, printed: u64, now: Duration) -> (Duration, Duration) {
        if now - self.last_look > LOOK_EVERY {
            self.last_look = now;
            // The work of children that are still running cannot be seen here.
            let has_children = !read(pid, &format!("task/{pid}/children")).is_empty();
            let fields = Some(status(pid)).filter(|fields| fields.len() > 15 && !has_children);
            let sum = |places: std::ops::Range<usize>| {
                fields.as_ref()?[places].iter().map(|count| count.parse::<u64>().ok()).sum::<Option<u64>>()
            };
            let is_asleep = fields.as_ref().is_some_and(|fields| ["S", "T", "t"].contains(&fields[0].as_str()));
            let moved: u64 = crate::text::numbers(&read(pid, "io")).iter().take(2).sum();
            self.effort.read(sum(9..15).filter(|_| is_asleep), 3, now);
            self.progress.read(sum(7..11).map(|faults| faults + moved / 4096 + printed * 100), 20, now);
        }
        (now - self.effort.since.max(self.progress.since), now - self.progress.since)
    }
}

pub fn is_stopped(pid: u32) -> bool {
    matches!(status(pid).first().map(String::as_str), Some("T" | "t"))
}

/// The fields of `stat`, from the state on.
fn status(pid: u32) -> Vec<String> {
    read(pid, "stat")
        .rsplit_once(") ")
        .map(|(_, fields)| fields.split(' ').map(str::to_owned).collect())
        .unwrap_or_default()
}

fn read(pid: u32, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}
