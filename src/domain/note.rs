//! What a launcher notes of a line, and what a workload keeps of its notes. These types are stored as they are.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::host::Place;
use crate::label::Label;
use crate::llama::{Line, Settings};

/// One line that a launcher started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub line: Line,
    /// As `Settings::served` gave it.
    pub served: Sha256,
    pub places: Vec<Place>,
    /// The systemd service that it ran in.
    pub unit: Option<String>,
    /// Whether it was that service's own command, as opposed to one that the service started on demand.
    #[serde(default)]
    pub is_units_command: bool,
    /// Since 1970. It is the time of the note's file.
    #[serde(skip)]
    pub used: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learnt {
    /// What it is the workload of.
    pub served: Sha256,
    pub places: Vec<Place>,
    pub router: Option<Label>,
    /// The digests of the model's other lines that have failed.
    pub refused: Vec<Sha256>,
    /// The lines that take the place of its own if they pass, from the newest.
    #[serde(skip)]
    pub other_lines: Vec<Note>,
    /// Whether it is a router's model that nobody was seen to use.
    #[serde(skip)]
    pub is_spare: bool,
}

impl Learnt {
    pub fn of(served: Sha256) -> Self {
        Self { served, places: Vec::new(), router: None, refused: Vec::new(), other_lines: Vec::new(), is_spare: false }
    }
}

impl Note {
    /// `None` for a start that serves nothing, or that must fail for want of a file.
    pub fn of(line: Line, settings: &Settings, unit: Option<String>) -> Option<Self> {
        let served = settings.served().filter(|_| !settings.exits_at_once())?;
        Some(Self { places: places(settings)?, line, served, unit, is_units_command: false, used: Duration::ZERO })
    }
}

/// `None` if a file is missing that no download would bring.
fn places(settings: &Settings) -> Option<Vec<Place>> {
    let folder = settings.path_of("--models-dir");
    let places = settings.named_files().into_iter().chain(folder).map(Place::of);
    places.filter(|place| place.is_some() || !settings.would_download()).collect()
}
