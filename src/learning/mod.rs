//! Makes workloads of the lines that launchers have noted.
//!
//! - A line that a service starts is a workload of its own; `services` has those rules.
//! - Each model that is run from a shell has one workload, with its newest line that has not failed.
//! - The eight models that were used last count for 30 days. A model that is running always counts.
//! - Each model of a router is a workload too.

mod note;
mod services;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

pub use note::note_of;

use crate::clock::DAY;
use crate::digest::{Key, Sha256};
use crate::domain::note::{Learnt, Note};
use crate::domain::service::Services;
use crate::domain::workload::Workload;
use crate::host::Whereabouts;
use crate::label::Label;
use crate::llama::Line;

const MOST_LEARNT: usize = 8;
const LONGEST_UNUSED: u64 = 30 * DAY;
/// A model whose folder has been gone this long was deleted with it.
const LONGEST_WITHOUT_FOLDER: u64 = 7 * DAY;

/// The facts that learning needs, besides the notes.
pub struct Surroundings<'a> {
    /// The time, in seconds since 1970.
    pub now: u64,
    /// The models and lines that `workload remove` has named.
    pub ignored: &'a [Sha256],
    pub services: &'a Services,
    pub is_running: &'a dyn Fn(Sha256) -> bool,
    pub whereabouts: &'a dyn Fn(&Workload) -> Whereabouts,
}

/// Returns the workloads that count now, with the most recently used first. A router is followed by the models that it
/// was seen to load, and its other models come last.
pub fn learn(stored: Vec<Workload>, mut notes: Vec<Note>, around: &Surroundings) -> Vec<Workload> {
    let (mut typed, known): (Vec<_>, Vec<_>) = stored.into_iter().partition(|workload| workload.learnt.is_none());
    let mut names: Vec<_> = typed.iter().chain(&known).map(|workload| workload.name.clone()).collect();
    let (mut models, mut known): (Vec<_>, Vec<_>) = known.into_iter().partition(|workload| workload.router().is_some());

    let mut guarded = Vec::new();
    for unit in services::units(&notes, around) {
        let stored = known.extract_if(.., |workload| workload.unit.as_ref() == Some(&unit)).collect();
        let noted = notes.extract_if(.., |note| note.unit.as_ref() == Some(&unit)).collect();
        guarded.extend(services::lines_of(&unit, stored, noted, &mut typed, &mut names, around));
    }
    typed.append(&mut guarded);

    let from_shells = of_shells(known, notes, &mut typed, &mut names, around);
    typed.extend(from_shells);
    typed.sort_by_key(|workload| Reverse(workload.last_used));
    let mut workloads = Vec::new();
    for workload in typed {
        let routed = routed(&workload, &mut models, &mut names, around);
        workloads.push(workload);
        workloads.extend(routed);
    }
    workloads.sort_by_key(Workload::is_spare);
    workloads
}

/// Returns one workload for each model that was run from a shell, unless one of `guarded` covers its line.
fn of_shells(
    mut known: Vec<Workload>,
    notes: Vec<Note>,
    guarded: &mut [Workload],
    names: &mut Vec<Label>,
    around: &Surroundings,
) -> Vec<Workload> {
    let mut by_model: BTreeMap<_, _> = known.iter().filter_map(|one| Some((served_by(one)?, Vec::new()))).collect();
    for note in notes {
        match guarded.iter_mut().find(|own| own.line.covers(&note.line)) {
            Some(own) => note_use(own, &note),
            None => by_model.entry(note.served).or_default().push(note),
        }
    }
    let mut learnt = Vec::new();
    for (served, notes) in by_model.into_iter().filter(|(served, _)| !around.ignored.contains(served)) {
        let stored = known.extract_if(.., |workload| served_by(workload) == Some(served)).next();
        let Some(workload) = with_notes(served, notes, stored, names, |line| line.settings().title()) else { continue };
        let is_covered = !workload.has_other_lines() && guarded.iter().any(|own| own.line.covers(&workload.line));
        if !is_covered && !is_deleted(&workload, around) {
            learnt.push(workload);
        }
    }
    // Lines that never worked must not crowd out those that do.
    learnt.sort_by_key(|workload| (workload.failure().is_some(), Reverse(workload.last_used)));
    let mut counted = Vec::new();
    for (place, workload) in learnt.into_iter().enumerate() {
        let is_recent = place < MOST_LEARNT && unused_for(&workload, around) <= LONGEST_UNUSED;
        if is_recent || served_by(&workload).is_some_and(around.is_running) {
            counted.push(workload);
        }
    }
    counted
}

/// Returns one workload for each of a router's models. Those that its presets name come first.
fn routed(
    router: &Workload,
    known: &mut Vec<Workload>,
    names: &mut Vec<Label>,
    around: &Surroundings,
) -> Vec<Workload> {
    let mut routes: Vec<_> = router.standing().into_iter().flat_map(|standing| &standing.routes).collect();
    if routes.is_empty() {
        return Vec::new();
    }
    let presets = router.line.settings().presets();
    routes.sort_by_key(|(id, _)| presets.iter().all(|(name, _)| !name.eq_ignore_ascii_case(id)));
    let seen_loaded =
        router.unit.as_ref().map(|unit| around.services.seen_loaded(unit, around.now)).unwrap_or_default();

    let mut models = Vec::new();
    for (id, line) in routes {
        let served = Key::default().with_all(router.line.settings().served()).with(id).finish();
        let line = Line { account: router.line.account.clone(), ..line.clone() };
        let used = Duration::from_secs(router.last_used.unwrap_or_default());
        let settings = line.settings();
        let note = note_of(line, &settings, router.unit.clone()).map(|note| Note { served, used, ..note });
        let stored = known
            .extract_if(.., |model| served_by(model) == Some(served) && model.router() == Some(&router.name))
            .next();
        if let Some(mut model) = with_notes(served, note.into_iter().collect(), stored, names, |_| id.clone())
            && !around.ignored.contains(&served)
            && !is_deleted(&model, around)
        {
            model.max_slowdown = router.max_slowdown;
            if let Some(learnt) = &mut model.learnt {
                learnt.router = Some(router.name.clone());
                learnt.is_spare = !seen_loaded.contains(id);
            }
            models.push(model);
        }
    }
    models
}

/// Returns the hash under which `workload remove` keeps a workload from being learnt again.
pub fn served_by(workload: &Workload) -> Option<Sha256> {
    workload.learnt.as_ref().map(|learnt| learnt.served).or_else(|| workload.line.settings().served())
}

fn new_workload(served: Sha256, note: &Note, title: &str, names: &mut Vec<Label>) -> Workload {
    let name = Label::made_from(title).unlike(names);
    names.push(name.clone());
    Workload { learnt: Some(Learnt::of(served)), ..Workload::new(name, Line::default()) }.with_line(note)
}

/// Brings a model's stored workload up to date with its notes. If none is stored, one is made from the newest note.
fn with_notes(
    served: Sha256,
    mut notes: Vec<Note>,
    stored: Option<Workload>,
    names: &mut Vec<Label>,
    title: impl Fn(&Line) -> String,
) -> Option<Workload> {
    notes.sort_by_key(|note| Reverse(note.used));
    let mut workload = match stored {
        Some(stored) => stored,
        None => {
            let newest = notes.first()?;
            new_workload(served, newest, &title(&newest.line), names)
        }
    };
    let mut refused = workload.learnt.as_ref()?.refused.clone();
    if workload.failure().is_some() {
        refused.push(workload.line.digest());
    }
    refused.retain(|digest| notes.iter().any(|note| note.line.digest() == *digest));
    refused.dedup();

    let mut open = notes.iter().filter(|note| !refused.contains(&note.line.digest()));
    let has_passed = workload.has_passed();
    if !has_passed && let Some(newest) = open.next() {
        workload = workload.with_line(newest);
    }
    let mut other_lines = Vec::new();
    for note in open {
        // Once a line has passed, only newer ones can take its place. One that differs only in what no trial sees, such
        // as the number of its port, does so at once.
        if has_passed && note.line.key() == workload.line.key() && note.line.account == workload.line.account {
            workload.line = note.line.clone();
            break;
        }
        other_lines.push(note.clone());
    }
    for note in notes.iter().rev() {
        note_use(&mut workload, note);
    }
    workload.learnt = workload.learnt.map(|learnt| Learnt { refused, other_lines, ..learnt });
    Some(workload)
}

fn note_use(workload: &mut Workload, note: &Note) {
    workload.last_used = workload.last_used.max(Some(note.used.as_secs()));
    workload.unit = workload.unit.take().or(note.unit.clone());
}

fn is_deleted(workload: &Workload, around: &Surroundings) -> bool {
    match (around.whereabouts)(workload) {
        Whereabouts::Deleted => true,
        Whereabouts::FolderGone => unused_for(workload, around) > LONGEST_WITHOUT_FOLDER,
        Whereabouts::Present | Whereabouts::DiskAway => false,
    }
}

fn unused_for(workload: &Workload, around: &Surroundings) -> u64 {
    around.now.saturating_sub(workload.last_used.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::build::BuildKey;
    use crate::domain::evidence::Objection;
    use crate::domain::service::Service;
    use crate::domain::standing::{Failing, Standing};
    use crate::error::Cause;
    use crate::gfx::Backend;
    use crate::systemd::Unit;

    const TODAY: u64 = 100;
    const SERVICE: &str = "chat.service";

    fn note(words: &str, day: u64) -> Note {
        let line = Line::new(&words.split(' ').map(String::from).collect::<Vec<_>>(), &[].into(), "/nowhere".as_ref());
        let served = line.settings().served().unwrap();
        let used = Duration::from_secs(day * DAY);
        Note { line, served, places: Vec::new(), unit: None, is_units_command: false, used }
    }

    fn learnt(stored: Vec<Workload>, notes: &[Note], found: Whereabouts) -> Vec<Workload> {
        let running = note("-m running", 0).served;
        let ignored = [note("-m removed", 0).served];
        let is_running = |served| served == running;
        let services = Services { remembered: vec![Service::named(Unit::own(SERVICE))], ..Services::default() };
        let around = Surroundings {
            now: TODAY * DAY,
            ignored: &ignored,
            services: &services,
            is_running: &is_running,
            whereabouts: &|_| found,
        };
        learn(stored, notes.into(), &around)
    }

    fn in_unit(unit: &str, is_units_command: bool, words: &str, day: u64) -> Note {
        Note { unit: Some(unit.into()), is_units_command, ..note(words, day) }
    }

    fn lines(workloads: &[Workload]) -> Vec<String> {
        workloads.iter().map(|workload| format!("{}: {}", workload.name, workload.line.arguments.join(" "))).collect()
    }

    #[test]
    fn each_model_and_projector_has_one_workload_with_the_newest_line_that_has_not_failed() {
        let notes = [
            note("-m a.gguf -c 1", 97),
            note("-m ./a.gguf -c 2", 99),
            note("-m a.gguf -mm p", 98),
            note("-m removed", 99),
        ];
        let mut workloads = learnt(Vec::new(), &notes, Whereabouts::Present);
        assert_eq!(workloads.iter().map(|one| one.line.arguments[3].as_str()).collect::<Vec<_>>(), ["2", "p"]);
        assert_ne!(workloads[0].name, workloads[1].name);
        let failure = Some(Failing { why: Objection::new(Cause::UNKNOWN_FLAG, []), stamp: None });
        let build = BuildKey { identity: Sha256::of("build"), backend: Backend::Cpu };
        workloads[0].set_standing(Standing { failure, ..Standing::untried(build) });
        assert_eq!(learnt(workloads, &notes, Whereabouts::Present)[0].line, notes[0].line);
    }

    #[test]
    fn the_eight_last_used_count_for_thirty_days_or_while_they_run() {
        let many: Vec<_> = (0..10).map(|age| note(&format!("-m m{age}"), TODAY - age)).collect();
        assert_eq!(lines(&learnt(Vec::new(), &many, Whereabouts::Present)).last().unwrap(), "m7: -m m7");
        let old = [note("-m kept", TODAY - 30), note("-m old", TODAY - 31), note("-m running", 1)];
        assert_eq!(lines(&learnt(Vec::new(), &old, Whereabouts::Present)), ["kept: -m kept", "running: -m running"]);
    }

    #[test]
    fn a_deleted_model_is_dropped_and_one_whose_disk_is_away_is_not() {
        use Whereabouts::*;
        let counts = |(found, age)| learnt(Vec::new(), &[note("-m a", TODAY - age)], found).len();
        assert_eq!([(Deleted, 0), (DiskAway, 20), (FolderGone, 7), (FolderGone, 8)].map(counts), [0, 1, 1, 0]);
    }

    #[test]
    fn a_services_line_outlasts_time_other_models_shell_runs_and_its_file() {
        let mut notes: Vec<_> = (0..10).map(|age| note(&format!("-m m{age}"), TODAY - age)).collect();
        notes.extend([note("-m a -ngl 0", TODAY), in_unit(SERVICE, true, "-m a", 1)]);
        for found in [Whereabouts::Present, Whereabouts::Deleted] {
            assert_eq!(lines(&learnt(Vec::new(), &notes, found)).last().unwrap(), "chat: -m a");
        }
    }

    #[test]
    fn each_unit_has_its_own_line_and_a_new_command_replaces_the_old() {
        let mut notes = vec![in_unit(SERVICE, true, "-m a -c 1", 98), in_unit("code.service", true, "-m a -c 2", 97)];
        let before = learnt(Vec::new(), &notes, Whereabouts::Present);
        assert_eq!(lines(&before), ["chat: -m a -c 1", "code: -m a -c 2"]);
        notes.push(in_unit(SERVICE, true, "-m b", 99));
        let models: Vec<_> = learnt(before, &notes, Whereabouts::Present).into_iter().map(|one| one.line).collect();
        assert_eq!(models, [notes[2].line.clone(), notes[1].line.clone()]);
    }

    #[test]
    fn a_service_that_starts_models_on_demand_keeps_each_line_for_thirty_days_and_its_last_for_ever() {
        let count = |days: &[u64]| {
            let note = |day: &u64| in_unit(SERVICE, false, &format!("-m a -c {day}"), *day);
            learnt(Vec::new(), &Vec::from_iter(days.iter().map(note)), Whereabouts::Present).len()
        };
        assert_eq!([count(&[69, 70, 99]), count(&[1, 2])], [2, 1]);
    }

    #[test]
    fn a_typed_line_is_not_learnt_again_unless_the_server_does_more() {
        let typed = vec![Workload::new(Label::made_from("chat"), note("-m a -c 8", 0).line)];
        let count = |words| learnt(typed.clone(), &[note(words, TODAY)], Whereabouts::Present).len();
        assert_eq!(["-m /nowhere/a -c 8 --port 1", "-m a -c 9", "-m a -c 8 --slot-save-path /"].map(count), [1, 2, 2]);
    }
}
