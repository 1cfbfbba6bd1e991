//! Time that passes only while gfxup is running, so that Ctrl-Z or a suspended machine uses up no deadline.

use std::time::{Duration, Instant};

/// Its user looks far more often than this, so a longer gap was spent stopped.
const LONGEST_GAP: Duration = Duration::from_secs(2);

pub struct Clock {
    last_look: Instant,
    awake: Duration,
    pub was_stopped: bool,
}

impl Clock {
    pub fn start() -> Self {
        Self { last_look: Instant::now(), awake: Duration::ZERO, was_stopped: false }
    }

    pub fn now(&mut self) -> Duration {
        let gap = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        if gap > LONGEST_GAP {
            self.was_stopped = true;
        } else {
            self.awake += gap;
        }
        self.awake
    }
}
