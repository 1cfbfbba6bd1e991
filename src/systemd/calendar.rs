//! systemd's calendar expressions, such as `Sun 04:00`. systemd itself is asked what they mean.

use std::process::Command;

use super::Unit;
use crate::process;

/// The longest time in seconds between two of its next moments. `None` unless it is an expression that recurs.
pub fn longest_gap(expression: &str) -> Option<u64> {
    let printed = analyze(expression, "--iterations=8", Some("UTC"))?;
    let moment = |line: &str| {
        let date_and_time = line.strip_suffix(" UTC")?;
        humantime::parse_rfc3339_weak(date_and_time.get(date_and_time.len().checked_sub(19)?..)?).ok()
    };
    let moments: Vec<_> = printed.lines().filter(|line| !line.contains(" form:")).filter_map(moment).collect();
    moments.windows(2).filter_map(|pair| Some(pair[1].duration_since(pair[0]).ok()?.as_secs())).max()
}

/// Whether `timer` has only just fired, for a moment that passed while the machine was off or asleep.
pub fn is_catching_up(timer: &Unit, expression: &str) -> bool {
    let shown =
        super::run(&["show", "--value", "--property", "LastTriggerUSecMonotonic"], &[timer]).unwrap_or_default();
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec.cast_unsigned();
    let has_just_fired = humantime::parse_duration(shown.trim()).is_ok_and(|fired| now.abs_diff(fired.as_secs()) < 60);
    // The timer adds up to an hour at random.
    has_just_fired && analyze(expression, "--base-time=-70min", None).is_some_and(|printed| !printed.contains(" ago"))
}

fn analyze(expression: &str, option: &str, zone: Option<&str>) -> Option<String> {
    let mut command = Command::new("systemd-analyze");
    command.args(["calendar", option, "--", expression]).envs(zone.map(|zone| ("TZ", zone)));
    process::output_of(&mut command)
}
