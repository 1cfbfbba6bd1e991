//! The user's own `llama-server` command line, kept with a profile.

use std::path::PathBuf;

use serde::Serialize;

use super::baseline::{Baseline, Inputs};
use super::build::BuildKey;
use super::evidence::Objection;
use super::note::{Learnt, Note};
use super::standing::{Measured, Reference, Standing};
use crate::digest::{self, Key, Sha256};
use crate::label::Label;
use crate::llama::Line;

pub const USUAL_MAX_SLOWDOWN: u8 = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub name: Label,
    pub line: Line,
    /// In percent.
    pub max_slowdown: u8,
    /// The owner's own test.
    pub check: Option<PathBuf>,
    /// `None` if it was typed.
    pub learnt: Option<Learnt>,
    /// When a launcher last started it, in seconds since 1970.
    pub last_used: Option<u64>,
    /// The systemd service that serves it.
    pub unit: Option<String>,
    /// One for each build that it has met. The first is the active build's, or else the one that was current last.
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

    pub fn state(&self) -> State {
        if self.failure().is_some() {
            State::Failing
        } else if self.baseline().is_some() {
            State::Proven
        } else {
            State::Untried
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

    /// The reference's baseline, if it is of this line and of what its files hold now.
    pub fn baseline(&self) -> Option<&Baseline> {
        let baseline = self.reference()?.baseline.as_ref()?;
        (baseline.inputs.stamp == self.stamp() || baseline.inputs.content == self.content()).then_some(baseline)
    }

    /// Whether this line has passed, with whatever files it had then, and has not failed since.
    pub fn has_passed(&self) -> bool {
        let has_baseline = self.reference().is_some_and(|reference| reference.baseline.is_some());
        self.failure().is_none() && (has_baseline || self.measured().is_some())
    }

    /// Whether its standing on `build` is worth keeping: it has a baseline of the same files as the current one has.
    pub fn has_baseline_for(&self, build: BuildKey) -> bool {
        let content = |standing: &Standing| Some(standing.reference.as_ref()?.baseline.as_ref()?.inputs.content);
        let current = self.standing().and_then(content);
        self.standings
            .iter()
            .any(|standing| standing.build == build && (current.is_none() || content(standing) == current))
    }

    /// Whether it has passed or failed with this set-up, and a failure's files are still the same.
    pub fn was_tried_on(&self, setup: Sha256) -> bool {
        self.standing().is_some_and(|standing| {
            standing.setup == Some(setup)
                && standing.failure.as_ref().is_none_or(|failure| failure.stamp == Some(self.stamp()))
        })
    }

    /// After `touch` the baseline gets the new stamp, so that the files need not be read again.
    pub fn renew_stamp(&mut self) {
        let Some(inputs) = self.baseline().map(|baseline| baseline.inputs) else { return };
        let stamp = self.stamp();
        for reference in self.standings.iter_mut().filter_map(|standing| standing.reference.as_mut()) {
            if let Some(baseline) = reference.baseline.as_mut().filter(|baseline| baseline.inputs == inputs) {
                baseline.inputs.stamp = stamp;
            }
        }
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

    /// The build on which the launcher goes on starting this model, since it has not passed on `active`.
    pub fn stays_on(&self, active: BuildKey) -> Option<BuildKey> {
        let standing = self.standing()?;
        (!self.is_guarded() && standing.failure.is_none() && standing.build != active).then_some(standing.build)
    }

    /// Its reference, and the build that it was last tried on if it may have to stay there.
    pub fn needed_builds(&self) -> Vec<BuildKey> {
        let stays = self.standing().filter(|standing| !self.is_guarded() && standing.failure.is_none());
        self.reference()
            .map(|reference| reference.build)
            .into_iter()
            .chain(stays.map(|standing| standing.build))
            .collect()
    }

    /// The reference that comes back with `build`.
    pub fn reference_under(&self, build: BuildKey) -> Option<BuildKey> {
        Some(self.standings.iter().find(|standing| standing.build == build)?.reference.as_ref()?.build)
    }

    /// Whether it was typed or is served by a unit. Clients count on such a line, so no build goes in without its trial.
    pub fn is_guarded(&self) -> bool {
        self.learnt.is_none() || self.unit.is_some()
    }

    pub fn inputs(&self) -> Inputs {
        Inputs { stamp: self.stamp(), content: self.content() }
    }

    /// Changes with the line, and whenever one of its files is written or touched.
    pub fn stamp(&self) -> Sha256 {
        self.hash_with_files(|path| crate::host::stamp(path))
    }

    fn content(&self) -> Sha256 {
        self.hash_with_files(|path| digest::sample(path).unwrap_or_default())
    }

    fn hash_with_files(&self, describe: impl Fn(&PathBuf) -> String) -> Sha256 {
        let files = self.line.settings().files();
        let line = Key::default().with(self.line.key()).with_all(self.check.iter().map(|check| check.display()));
        line.with_all(files.iter().chain(&self.check).map(describe)).finish()
    }

    /// Changes with all that bears on a verdict, and stays the same after `touch`.
    pub fn key(&self) -> Sha256 {
        let inputs = self.baseline().map_or_else(|| self.stamp(), |baseline| baseline.inputs.content);
        Key::default().with(inputs).with(self.max_slowdown).finish()
    }

    /// The digests of its line and of those that wait to be tried.
    pub fn lines(&self) -> Vec<Sha256> {
        let others = self.learnt.iter().flat_map(|learnt| &learnt.other_lines).map(|note| &note.line);
        [&self.line].into_iter().chain(others).map(Line::digest).collect()
    }

    /// Returns whether newer lines of the same model are waiting to be tried.
    pub fn has_other_lines(&self) -> bool {
        self.learnt.as_ref().is_some_and(|learnt| !learnt.other_lines.is_empty())
    }

    /// The router that starts it, in place of a launcher.
    pub fn router(&self) -> Option<&Label> {
        self.learnt.as_ref()?.router.as_ref()
    }

    /// Whether it is tried only while the services have not been down for long.
    pub fn is_spare(&self) -> bool {
        self.learnt.as_ref().is_some_and(|learnt| learnt.is_spare)
    }

    /// What `workload remove` stops being learnt.
    pub fn served(&self) -> Option<Sha256> {
        self.learnt.as_ref().map(|learnt| learnt.served).or_else(|| self.line.settings().served())
    }

    /// The same workload with another of its model's lines, which has yet to be tried.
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

    /// The share of its speed that it may lose.
    pub fn allowance(&self) -> f64 {
        f64::from(self.max_slowdown) / 100.0
    }
}
