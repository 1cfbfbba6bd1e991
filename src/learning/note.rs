//! Makes the note of a line that has been started.

use std::time::Duration;

use crate::domain::note::Note;
use crate::host::Place;
use crate::llama::{Line, Settings};

/// Returns `None` for a start that serves nothing, or that must fail because a file is missing.
pub fn note_of(line: Line, settings: &Settings, unit: Option<String>) -> Option<Note> {
    if settings.exits_at_once() {
        return None;
    }
    let served = settings.served()?;
    Some(Note { places: places(settings)?, line, served, unit, is_units_command: false, used: Duration::ZERO })
}

/// Returns `None` if a file is missing that no download would bring.
fn places(settings: &Settings) -> Option<Vec<Place>> {
    let folder = settings.path_of("--models-dir");
    let places = settings.named_files().into_iter().chain(folder).map(Place::of);
    places.filter(|place| place.is_some() || !settings.would_download()).collect()
}
