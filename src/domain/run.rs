//! One entry of the history. These types are stored as they are.

use serde::{Deserialize, Serialize};

use super::build::Build;
use super::candidate::Rejection;
use super::event::{Event, NotTaken};
use crate::error::{Blame, Cause, Error, Hint};
use crate::host::Versions;
use crate::label::Label;

const MOST_HOLDS: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The time at which the run ended, in seconds since 1970.
    pub time: u64,
    pub command: Command,
    pub profile: Label,
    /// The id of the active build afterwards.
    pub build: Option<String>,
    pub error: Option<RunError>,
    pub events: Vec<Event>,
    pub downtime_seconds: f64,
    /// The releases that are held back now, by this run or by earlier ones, with the oldest first.
    pub held: Vec<Hold>,
    /// The time of the first in an unbroken series of updates that could not finish.
    pub stuck_since: Option<u64>,
    /// Whether `status` asked for the owner's attention after the run.
    pub needs_owner: bool,
    #[serde(default)]
    pub host: Versions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    Install,
    Update,
    Pin,
    Use,
    Rollback,
    /// The run that follows a crash of a service, or a gfxup that was killed.
    Settle,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunError {
    pub cause: Cause,
    pub message: String,
    /// Whether another night may well do better, with no help.
    pub may_pass: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    #[serde(flatten)]
    pub rejection: Rejection,
    pub since: u64,
    #[serde(default)]
    pub how: NotTaken,
}

impl From<&Error> for RunError {
    fn from(error: &Error) -> Self {
        let passing = [Cause::SERVER_BUSY, Cause::OUT_OF_VRAM, Cause::SLOWER, Cause::STORE_BUSY];
        let may_pass = error.blame == Blame::Network
            || error.hints.contains(&Hint::TryLater)
            || (error.blame == Blame::Machine && passing.contains(&error.cause));
        Self { cause: error.cause.clone(), message: error.to_string(), may_pass }
    }
}

impl Run {
    pub fn new(time: u64, command: Command, profile: Label) -> Self {
        Self {
            time,
            command,
            profile,
            build: None,
            error: None,
            events: Vec::new(),
            downtime_seconds: 0.0,
            held: Vec::new(),
            stuck_since: None,
            needs_owner: false,
            host: Versions::default(),
        }
    }

    /// Works out what is held back and since when, from this run's events and the profile's previous run.
    #[must_use]
    pub fn after(mut self, previous: Option<&Self>, active: Option<&Build>) -> Self {
        // A command that the owner typed and that succeeded starts afresh.
        let starts_afresh = !matches!(self.command, Command::Update | Command::Settle) && self.error.is_none();
        let previous = if starts_afresh { None } else { previous };

        let has_gone_back = self.events.iter().any(|event| matches!(event, Event::SwitchUndone { .. }));
        let has_moved_on = match previous {
            Some(previous) => previous.build != self.build && !has_gone_back,
            None => self.command != Command::Update,
        };
        self.held = previous.map(|previous| previous.held.clone()).unwrap_or_default();
        self.add_own_holds();
        self.held.retain(|hold| active.is_some_and(|active| is_newer(&hold.rejection, active, has_moved_on)));
        if self.held.len() > MOST_HOLDS {
            // The oldest hold stays, because it says how long this has gone on.
            self.held.drain(1..=self.held.len() - MOST_HOLDS);
        }

        self.stuck_since = previous.and_then(|previous| previous.stuck_since);
        if self.command == Command::Update {
            self.stuck_since = self.error.is_some().then(|| self.stuck_since.unwrap_or(self.time));
        }
        self.events.retain(Event::is_worth_keeping);
        self
    }

    fn add_own_holds(&mut self) {
        for event in &self.events {
            let Event::NotTaken { rejection, how: how @ (NotTaken::Held | NotTaken::Rejected), .. } = event else {
                continue;
            };
            let hold = Hold { rejection: rejection.clone(), how: *how, since: self.time };
            match self.held.iter_mut().find(|known| known.rejection.tag == rejection.tag) {
                Some(known) => *known = Hold { since: known.since, ..hold },
                None => self.held.push(hold),
            }
        }
    }

    /// Returns the time since which there has been a release that the profile could not take.
    pub fn behind_since(&self) -> Option<u64> {
        self.held.iter().map(|hold| hold.since).chain(self.stuck_since).min()
    }
}

/// Whether a rejected build is a newer release than the active one. A tag with no number, such as a fork's rolling
/// one, is newer until the profile has moved on to another build. So is an image, which keeps its number when it is
/// built again.
fn is_newer(rejection: &Rejection, active: &Build, has_moved_on: bool) -> bool {
    if active.publisher != rejection.publisher {
        return false;
    }
    match rejection.tag.number() {
        Some(number) if active.image.is_none() => Some(number) > active.tag.number(),
        _ => !has_moved_on,
    }
}
