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
    /// When it ended, in seconds since 1970.
    pub time: u64,
    pub command: Command,
    pub profile: Label,
    /// The id of the active build afterwards.
    pub build: Option<String>,
    pub error: Option<Failure>,
    pub events: Vec<Event>,
    pub downtime_seconds: f64,
    /// What is held back now, by this run or earlier ones, from the oldest.
    pub held: Vec<Hold>,
    /// When the row of updates began that could not finish.
    pub stuck_since: Option<u64>,
    /// What `status` said after it.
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
    /// What a crash or a killed run sets off.
    Settle,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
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

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let passing = [Cause::SERVER_BUSY, Cause::OUT_OF_VRAM, Cause::SLOWER, Cause::STORE_BUSY];
        let may_pass = error.blame == Blame::Network
            || error.hints.contains(&Hint::TryLater)
            || (error.blame == Blame::Machine && passing.contains(&error.cause));
        Self { cause: error.cause.clone(), message: error.message.clone(), may_pass }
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

    /// Works out what is held back and since when, from this run's events and the profile's run before.
    #[must_use]
    pub fn after(mut self, before: Option<&Self>, active: Option<&Build>) -> Self {
        // A command that the owner typed and that went through starts afresh.
        let before =
            before.filter(|_| matches!(self.command, Command::Update | Command::Settle) || self.error.is_some());
        let found = self.events.iter().filter_map(|event| match event {
            Event::NotTaken { rejection, how: how @ (NotTaken::Held | NotTaken::Rejected), .. } => {
                Some((rejection.clone(), *how))
            }
            _ => None,
        });
        let has_switched = before.map_or(self.command != Command::Update, |before| before.build != self.build);
        let is_newer = |rejection: &Rejection| {
            // A tag with no number, such as a fork's rolling one, is newer until another build has gone in.
            // So is an image, since one that is built again keeps its number.
            let is_later = |active: &Build| match rejection.tag.number() {
                Some(own) if active.image.is_none() => Some(own) > active.tag.number(),
                _ => !has_switched,
            };
            active.is_some_and(|active| active.publisher == rejection.publisher && is_later(active))
        };
        let mut held: Vec<_> = before.iter().flat_map(|before| before.held.clone()).collect();
        for (rejection, how) in found {
            match held.iter_mut().find(|known| known.rejection.tag == rejection.tag) {
                Some(known) => *known = Hold { rejection, how, since: known.since },
                None => held.push(Hold { rejection, how, since: self.time }),
            }
        }
        held.retain(|hold| is_newer(&hold.rejection));
        // The oldest says how long this has gone on.
        held.drain(held.len().min(1)..(held.len() + 1).saturating_sub(MOST_HOLDS).max(held.len().min(1)));
        let stuck = before.and_then(|before| before.stuck_since);
        self.stuck_since =
            if self.command == Command::Update { self.error.as_ref().and(stuck.or(Some(self.time))) } else { stuck };
        self.events.retain(Event::is_worth_keeping);
        Self { held, ..self }
    }

    /// Since when there have been releases that it may take and has not.
    pub fn behind_since(&self) -> Option<u64> {
        self.held.iter().map(|hold| hold.since).chain(self.stuck_since).min()
    }
}
