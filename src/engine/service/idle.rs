//! Waits for a moment at which stopping the services cuts nobody off.

use std::time::{Duration, Instant};

use super::Patience;
use crate::domain::event::Event;
use crate::error::{Cause, Error, Hint, Result};
use crate::evaluate::gate::Machine;
use crate::llama::{Endpoint, Work};
use crate::process::running::Running;
use crate::systemd::{Activity, Unit};
use crate::text;

/// An agent pauses for seconds between its requests.
const QUIET: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// A server that cannot be asked is at work if it uses more than this share of one core.
const MOST_IDLE_CPU: f64 = 0.05;

/// What the services are doing at one moment.
#[derive(Clone)]
struct Look {
    time: Instant,
    /// Of each llama.cpp server among their processes, be it a router's or llama-swap's.
    work: Vec<Work>,
    cpu_seconds: f64,
}

pub fn wait(units: &[&Unit], patience: Patience, room: &dyn Machine) -> Result<()> {
    let limit = Duration::from_secs(match patience {
        Patience::None => return Ok(()),
        Patience::Minute => 60,
        Patience::Hour => 3600,
    });
    let Some(mut last) = look(units)? else { return Ok(()) };
    units.iter().for_each(|unit| room.tell(Event::AwaitingIdle { unit: (*unit).clone() }));
    let (began, mut quiet_since) = (last.time, last.time);
    while quiet_since.elapsed() < QUIET {
        std::thread::sleep(BETWEEN_LOOKS);
        let Some(now) = look(units)? else { return Ok(()) };
        if has_worked(&last, &now) {
            quiet_since = now.time;
            if began.elapsed() > limit {
                let message =
                    format!("{} is still at work after {}", text::list(units), indicatif::HumanDuration(limit));
                return Err(Error::needs_user(Cause::SERVER_BUSY, message).hint(Hint::DoNotWait));
            }
        }
        last = now;
    }
    Ok(())
}

/// `None` if none of them is running.
fn look(units: &[&Unit]) -> Result<Option<Look>> {
    let mut states = units.iter().map(|unit| unit.state()).collect::<Result<Vec<_>>>()?;
    states.retain(|state| state.activity == Activity::Running);
    let processes: Vec<_> = states.iter().flat_map(|state| Running::all_in(&state.control_group)).collect();
    let servers = processes.iter().filter_map(|process| Endpoint::all_of(process).into_iter().find(|one| one.is_llama));
    let (work, cpu_seconds) =
        (servers.map(|server| server.work()).collect(), processes.iter().map(Running::cpu_seconds).sum());
    Ok((!states.is_empty()).then(|| Look { time: Instant::now(), work, cpu_seconds }))
}

fn has_worked(before: &Look, now: &Look) -> bool {
    let goes_by_cpu = now.work.is_empty() || now.work.contains(&Work::Unknown);
    let share = (now.cpu_seconds - before.cpu_seconds) / (now.time - before.time).as_secs_f64();
    now.work.contains(&Work::Busy) || now.work != before.work || (goes_by_cpu && share > MOST_IDLE_CPU)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_between_two_looks_counts_and_cpu_time_only_where_nobody_can_be_asked() {
        let (time, idle) = (Instant::now(), |task| Work::Idle(vec![Some(task)]));
        let worked = |(before, now, cpu_seconds)| {
            let later = Look { time: time + Duration::from_secs(1), work: vec![now], cpu_seconds };
            has_worked(&Look { time, work: vec![before], cpu_seconds: 0.0 }, &later)
        };
        let unknown = |cpu| (Work::Unknown, Work::Unknown, cpu);
        let looks = [
            (idle(1), idle(1), 0.9),
            (idle(1), idle(2), 0.0),
            (Work::Busy, Work::Busy, 0.0),
            unknown(0.01),
            unknown(0.5),
        ];
        assert_eq!(looks.map(worked), [false, true, true, false, true]);
    }
}
