//! How long gfxup waits for a busy server before it stops it or gives up.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Patience {
    /// How long the server must have been idle.
    pub(super) quiet: Duration,
    pub(super) limit: Duration,
    /// Whether the server is stopped in the middle of its work once the limit is reached.
    pub(super) then_stops: bool,
}

impl Patience {
    pub const NONE: Self = Self { quiet: Duration::ZERO, limit: Duration::ZERO, then_stops: true };
    /// An agent pauses for seconds between its requests.
    pub const MINUTE: Self = Self { quiet: Duration::from_secs(10), limit: Duration::from_secs(60), then_stops: false };

    /// A timer that `is_catching_up` fires just as the owner starts work, so a short pause does not show that they are away.
    pub fn of_timer(is_catching_up: bool, stop_after_minutes: Option<u16>) -> Self {
        Self {
            quiet: if is_catching_up { Duration::from_secs(600) } else { Self::MINUTE.quiet },
            limit: Duration::from_secs(u64::from(stop_after_minutes.unwrap_or(60)) * 60),
            then_stops: stop_after_minutes.is_some(),
        }
    }
}
