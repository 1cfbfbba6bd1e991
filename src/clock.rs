//! The time of day, as the store records it.

/// A date, as the number of days since 1970 in UTC.
pub type Day = u64;

/// The number of seconds in a day.
pub const DAY: u64 = 24 * 3600;

/// Returns the seconds since 1970.
pub fn seconds_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn today() -> Day {
    seconds_now() / DAY
}
