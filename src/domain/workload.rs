//! A workload is one of the owner's `llama-server` command lines, with a record of how each build does on it.

use std::path::PathBuf;

use serde::Serialize;

use super::build::BuildKey;
use super::evidence::Objection;
use super::note::{Learnt, Note};
use super::standing::{Measured, Reference, Standing};
use crate::digest::Sha256;
use crate::label::Label;
use crate::llama::Line;

pub const USUAL_MAX_SLOWDOWN: u8 = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: Label,
    pub line: Line,
    /// The speed that an update may cost it, in percent.
    pub max_slowdown: u8,
    /// The owner's own test.
    pub check: Option<PathBuf>,
    /// This is `None` for a workload that the owner has typed.
    pub learnt: Option<Learnt>,
    /// The time at which a launcher last started it, in seconds since 1970.
    pub last_used: Option<u64>,
    /// The systemd service that serves it.
    pub unit: Option<String>,
    /// One standing for each build that it was tried on. The first is the active build's, or else the one that was
    /// current last.
    pub standings: Vec<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Proven,
    Untried,
    Failing,
}

impl AsRef<Label> for Workload {
    fn as_ref(&self) -> &Label {
        &self.name
    }
}

impl Workload {
    pub fn new(name: Label, line: Line) -> Self {
        Self {
            name,
            line,
            max_slowdown: USUAL_MAX_SLOWDOWN,
            check: None,
            learnt: None,
            last_used: None,
            unit: None,
            standings: Vec::new(),
        }
    }

    pub fn standing(&self) -> Option<&Standing> {
        self.standings.first()
    }

    pub fn reference(&self) -> Option<&Reference> {
        self.standing()?.reference.as_ref()
    }

    pub fn failure(&self) -> Option<&Objection> {
        Some(&self.standing()?.failure.as_ref()?.why)
    }

    pub fn measured(&self) -> Option<&Measured> {
        self.standing()?.measured.as_ref()
    }

    /// Returns whether this line has passed, with whatever files it had then, and has not failed since.
    pub fn has_passed(&self) -> bool {
        let has_baseline = self.reference().is_some_and(|reference| reference.baseline.is_some());
        self.failure().is_none() && (has_baseline || self.measured().is_some())
    }

    /// Returns whether the standing on `build` is worth keeping, because its baseline is of the same files as the
    /// current one.
    pub fn has_baseline_for(&self, build: BuildKey) -> bool {
        let current = self.standing().and_then(content_of_baseline);
        let mut on_build = self.standings.iter().filter(|standing| standing.build == build);
        on_build.any(|standing| current.is_none() || content_of_baseline(standing) == current)
    }

    /// Makes the standing on `active` the current one, if there is one.
    pub fn settle(&mut self, active: Option<BuildKey>) {
        self.standings.sort_by_key(|standing| Some(standing.build) != active);
    }

    /// Drops the standings on builds that are gone. The current one stays, since it has the known answers.
    pub fn forget_builds_other_than(&mut self, kept: &[BuildKey]) {
        let current = self.standing().map(|standing| standing.build);
        self.standings.retain(|standing| Some(standing.build) == current || kept.contains(&standing.build));
    }

    /// Makes `standing` the current one.
    pub fn set_standing(&mut self, standing: Standing) {
        self.standings.retain(|known| known.build != standing.build);
        self.standings.insert(0, standing);
    }

    /// Adds the standing on a build that is about to become active. The current one counts until it has.
    pub fn stage(&mut self, standing: Standing) {
        match self.standings.iter_mut().find(|known| known.build == standing.build) {
            Some(known) => *known = standing,
            None => self.standings.push(standing),
        }
    }

    /// Returns the older build on which the launcher goes on starting this model, if it has not passed on `active`.
    pub fn stays_on(&self, active: BuildKey) -> Option<BuildKey> {
        let standing = self.standing()?;
        (!self.is_guarded() && standing.failure.is_none() && standing.build != active).then_some(standing.build)
    }

    /// Returns the builds that must be kept for this workload: its reference, and the build that it may have to stay
    /// on.
    pub fn needed_builds(&self) -> Vec<BuildKey> {
        let mut builds = Vec::from_iter(self.reference().map(|reference| reference.build));
        if !self.is_guarded() && self.failure().is_none() {
            builds.extend(self.standing().map(|standing| standing.build));
        }
        builds
    }

    /// Returns the reference that the workload would have after a rollback to `build`.
    pub fn reference_under(&self, build: BuildKey) -> Option<BuildKey> {
        Some(self.standings.iter().find(|standing| standing.build == build)?.reference.as_ref()?.build)
    }

    /// Returns whether the line was typed or is served by a unit. Clients rely on such a line, so no build is taken
    /// without a trial of it.
    pub fn is_guarded(&self) -> bool {
        self.learnt.is_none() || self.unit.is_some()
    }

    /// Returns the digests of its line and of those that wait to be tried.
    pub fn lines(&self) -> Vec<Sha256> {
        let others = self.learnt.iter().flat_map(|learnt| &learnt.other_lines).map(|note| &note.line);
        [&self.line].into_iter().chain(others).map(Line::digest).collect()
    }

    /// Returns whether newer lines of the same model are waiting to be tried.
    pub fn has_other_lines(&self) -> bool {
        self.learnt.as_ref().is_some_and(|learnt| !learnt.other_lines.is_empty())
    }

    /// Returns the router that starts this model, if it is not a launcher that does.
    pub fn router(&self) -> Option<&Label> {
        self.learnt.as_ref()?.router.as_ref()
    }

    /// Returns whether the workload is tried only while the services have not been down for long.
    pub fn is_spare(&self) -> bool {
        self.learnt.as_ref().is_some_and(|learnt| learnt.is_spare)
    }

    /// Returns the same workload with another of its model's lines, which has yet to be tried.
    #[must_use]
    pub fn with_line(&self, note: &Note) -> Self {
        if note.line == self.line {
            return self.clone();
        }
        let learnt = self.learnt.clone().map(|learnt| Learnt { places: note.places.clone(), ..learnt });
        let unit = note.unit.clone().or(self.unit.clone());
        // A model that stays on an old build does so with any line.
        let working = self.standing().filter(|standing| standing.failure.is_none());
        let standings = Vec::from_iter(working.map(|standing| Standing::untried(standing.build)));
        Self { line: note.line.clone(), unit, learnt, standings, ..self.clone() }
    }

    /// Returns the share of its speed that an update may cost it.
    pub fn allowance(&self) -> f64 {
        f64::from(self.max_slowdown) / 100.0
    }
}

fn content_of_baseline(standing: &Standing) -> Option<Sha256> {
    Some(standing.reference.as_ref()?.baseline.as_ref()?.inputs.content)
}
