//! A launcher's note of a line that it started, and the part of the notes that a workload keeps. These types are stored
//! as they are.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::host::Place;
use crate::label::Label;
use crate::llama::Line;

/// One line that a launcher started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub line: Line,
    /// The hash that identifies the model, from `Settings::served`.
    pub served: Sha256,
    pub places: Vec<Place>,
    /// The systemd service that it ran in.
    pub unit: Option<String>,
    /// Whether it was that service's own command, as opposed to one that the service started on demand.
    #[serde(default)]
    pub is_units_command: bool,
    /// The time of the last start, since 1970. It comes from the time of the note's file.
    #[serde(skip)]
    pub used: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learnt {
    /// The hash of the model, or of the service's line, that this workload stands for.
    pub served: Sha256,
    pub places: Vec<Place>,
    pub router: Option<Label>,
    /// The digests of the model's other lines that have failed.
    pub refused: Vec<Sha256>,
    /// The lines that replace the workload's own if they pass, with the newest first.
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
