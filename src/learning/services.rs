//! Makes a workload of each distinct line that a service starts. Runs from a shell have no effect on these.
//!
//! - The line of a unit's own command counts until the unit starts with another.
//! - A line that a unit starts on demand counts for 30 days, and the last such line counts for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{LONGEST_UNUSED, Surroundings, is_deleted, new_workload, note_use, unused_for};
use crate::digest::{Key, Sha256};
use crate::domain::note::Note;
use crate::domain::workload::Workload;
use crate::label::Label;
use crate::llama::Line;
use crate::systemd::COMPOSE;

/// Returns the units that count as services: those that gfxup looks after, and those whose own command is a launcher.
/// Any other unit may just as well be a terminal.
pub fn units(notes: &[Note], around: &Surroundings) -> BTreeSet<String> {
    let started = notes.iter().filter(|note| note.is_units_command).filter_map(|note| note.unit.clone());
    around.services.remembered.iter().map(|service| service.unit.to_string()).chain(started).collect()
}

/// Returns the workloads of `unit`, given its `stored` ones and its `notes`. A line that one of `typed` covers gets
/// none.
pub fn lines_of(
    unit: &str,
    mut stored: Vec<Workload>,
    mut notes: Vec<Note>,
    typed: &mut [Workload],
    names: &mut Vec<Label>,
    around: &Surroundings,
) -> Vec<Workload> {
    // A unit has only one command, so each start of it replaces the unit's earlier lines.
    let started: Option<Duration> = notes.iter().filter(|note| note.is_units_command).map(|note| note.used).max();
    if let Some(started) = started {
        notes.retain(|note| note.used >= started);
        stored.retain(|workload| notes.iter().any(|note| key(unit, &note.line) == key(unit, &workload.line)));
    }

    let mut lines: BTreeMap<_, _> = stored.into_iter().map(|workload| (key(unit, &workload.line), workload)).collect();

    notes.sort_by_key(|note| note.used);
    for note in &notes {
        if let Some(own) = typed.iter_mut().find(|own| stands_for(own, unit, &note.line)) {
            note_use(own, note);
            continue;
        }
        let served = key(unit, &note.line);
        let title = if note.is_units_command {
            unit.trim_end_matches(".service").trim_end_matches(COMPOSE).into()
        } else {
            note.line.settings().title()
        };
        let workload = lines.entry(served).or_insert_with(|| new_workload(served, note, &title, names));
        // The line may differ in what no trial sees, such as the number of its port.
        workload.line = note.line.clone();
        note_use(workload, note);
    }

    let is_looked_after = around.services.remembered.iter().any(|service| service.unit.as_str() == unit);
    let last_used = lines.values().map(|workload| workload.last_used).max();
    let mut kept = Vec::new();
    for (served, mut workload) in lines {
        let model = workload.line.settings().served();
        let is_ignored = around.ignored.iter().any(|ignored| *ignored == served || Some(*ignored) == model);
        let is_recent = unused_for(&workload, around) <= LONGEST_UNUSED;
        let is_last = is_looked_after && Some(workload.last_used) == last_used;
        let counts = (is_looked_after && started.is_some())
            || ((is_recent || is_last) && !is_deleted(&workload, around))
            || model.is_some_and(around.is_running);
        if counts && !is_ignored && !typed.iter().any(|own| stands_for(own, unit, &workload.line)) {
            if let Some(learnt) = &mut workload.learnt {
                learnt.served = served;
            }
            kept.push(workload);
        }
    }
    kept
}

/// Returns the hash that identifies one line of one service.
fn key(unit: &str, line: &Line) -> Sha256 {
    Key::default().with(unit).with(line.key()).with_all(line.account.iter().map(|account| account.uid)).finish()
}

fn stands_for(typed: &Workload, unit: &str, line: &Line) -> bool {
    typed.unit.as_ref().is_none_or(|own| own == unit) && typed.line.covers(line)
}
