//! Waits for a moment at which stopping the services cuts nobody off.

use std::time::{Duration, Instant};

use super::{Patience, ServiceManager, time_limit};
use crate::domain::event::Event;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::gate::Machine;
use crate::llama::Work;
use crate::process::running::Running;
use crate::systemd::{Activity, Unit};
use crate::text;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// A server that cannot be asked is at work if it uses more than this share of one core.
const MOST_IDLE_CPU: f64 = 0.05;

/// The activity of the services at one moment.
#[derive(Clone)]
struct Snapshot {
    time: Instant,
    /// The work of each llama.cpp server among their processes, including those of a router or of llama-swap.
    work: Vec<Work>,
    cpu_seconds: f64,
}

/// Waits until the units have been idle for long enough. The wait also ends once it is clear that a server has hung.
pub fn wait(manager: &ServiceManager, units: &[&Unit], patience: Patience, access: &dyn Machine) -> Result<()> {
    if patience == Patience::NONE {
        return Ok(());
    }
    let began = Instant::now();
    let Some(mut last) = look(manager, units)? else { return Ok(()) };
    for &unit in units {
        access.tell(Event::AwaitingIdle { unit: unit.clone(), seconds: patience.quiet.as_secs() });
    }
    let hang = time_limit(&manager.store);
    let mut quiet_since = last.time;
    let mut responded = began;
    while quiet_since.elapsed() < patience.quiet {
        std::thread::sleep(BETWEEN_LOOKS);
        let Some(now) = look(manager, units)? else { return Ok(()) };
        if now.work.contains(&Work::Silent) {
            quiet_since = now.time;
            if responded.elapsed() > hang {
                return Ok(());
            }
        } else {
            responded = now.time;
            if has_worked(&last, &now) {
                quiet_since = now.time;
                if began.elapsed() > patience.limit {
                    return if patience.then_stops { Ok(()) } else { Err(still_busy(units, patience)) };
                }
            }
        }
        last = now;
    }
    Ok(())
}

fn still_busy(units: &[&Unit], patience: Patience) -> Error {
    let problem =
        Problem::StillBusy { units: text::list(units), waited: indicatif::HumanDuration(patience.limit).to_string() };
    Error::needs_user(Cause::SERVER_BUSY, problem).hint(Hint::DoNotWait)
}

/// Returns `None` if none of the units is running.
fn look(manager: &ServiceManager, units: &[&Unit]) -> Result<Option<Snapshot>> {
    let mut look = None;
    for unit in units {
        let state = manager.state(unit)?;
        if state.activity == Activity::Running {
            let servers = manager.servers(unit, &state);
            let look = look.get_or_insert(Snapshot { time: Instant::now(), work: Vec::new(), cpu_seconds: 0.0 });
            look.work.extend(servers.all().filter(|server| server.is_llama).map(|server| server.work()));
            if servers.has_hidden_server() {
                look.work.push(Work::Unknown);
            }
            look.cpu_seconds += servers.processes.iter().map(Running::cpu_seconds).sum::<f64>();
            look.time = Instant::now();
        }
    }
    Ok(look)
}

fn has_worked(before: &Snapshot, now: &Snapshot) -> bool {
    let goes_by_cpu = now.work.is_empty() || now.work.contains(&Work::Unknown);
    let share = (now.cpu_seconds - before.cpu_seconds) / (now.time - before.time).as_secs_f64();
    now.work.contains(&Work::Busy) || now.work != before.work || (goes_by_cpu && share > MOST_IDLE_CPU)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_between_two_looks_counts_and_cpu_time_only_where_nobody_can_be_asked() {
        let time = Instant::now();
        let idle = |task| Work::Idle(vec![Some(task)]);
        let models_in_use = |(before, now, cpu_seconds)| {
            let later = Snapshot { time: time + Duration::from_secs(1), work: vec![now], cpu_seconds };
            has_worked(&Snapshot { time, work: vec![before], cpu_seconds: 0.0 }, &later)
        };
        let unknown = |cpu| (Work::Unknown, Work::Unknown, cpu);
        let looks = [
            (idle(1), idle(1), 0.9),
            (idle(1), idle(2), 0.0),
            (Work::Busy, Work::Busy, 0.0),
            unknown(0.01),
            unknown(0.5),
        ];
        assert_eq!(looks.map(models_in_use), [false, true, true, false, true]);
    }
}
