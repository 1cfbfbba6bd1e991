//! The user's own `llama-server` command line, kept with a profile.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, Inputs};
use super::build::BuildKey;
use super::evidence::Objection;
use super::note::{Learnt, Note};
use crate::digest::{Key, Sha256};
use crate::label::Label;
use crate::llama::Line;

pub const USUAL_MAX_SLOWDOWN: u8 = 15;
/// How many set-ups are remembered as giving wrong answers.
const MOST_WRONG: usize = 16;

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
    /// It stands until a newer one is taken, even if it is of an earlier line or model.
    pub baseline: Option<Baseline>,
    /// The baseline from before the last switch, in case that is undone.
    pub previous: Option<Box<Baseline>>,
    /// How it failed, if it has never passed and has failed twice.
    pub failure: Option<Objection>,
    /// What becomes of it once this build is active. It is stored before the switch, so that a kill loses nothing.
    pub pending: Option<(BuildKey, Change)>,
    /// The set-ups, as in `Baseline::met_by`, whose answers are known to be wrong.
    pub wrong: Vec<Sha256>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Baseline(Box<Baseline>),
    Failing(Objection),
    /// Its baseline is to be taken afresh.
    Untried,
    Forgotten,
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
            baseline: None,
            previous: None,
            failure: None,
            pending: None,
            wrong: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        match () {
            () if self.failure.is_some() => State::Failing,
            () if self.baseline.as_ref().is_some_and(|baseline| baseline.inputs == self.inputs()) => State::Proven,
            () => State::Untried,
        }
    }

    /// The line and its files as they are now.
    pub fn inputs(&self) -> Inputs {
        let settings = self.line.settings();
        let stamp = |path: &PathBuf| {
            let file = path.metadata().ok()?;
            Some(format!(
                "{}:{}",
                file.len(),
                file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos()
            ))
        };
        let files = Key::default()
            .with_all(settings.files().iter().chain(&self.check).map(|path| stamp(path).unwrap_or_default()));
        let line = Key::default().with(self.line.key()).with_all(self.check.iter().map(|check| check.display()));
        Inputs { line: line.finish(), files: files.finish() }
    }

    /// The digests of its line and of those that wait to be tried.
    pub fn lines(&self) -> Vec<Sha256> {
        let rivals = self.learnt.iter().flat_map(|learnt| &learnt.rivals).map(|note| &note.line);
        [&self.line].into_iter().chain(rivals).map(Line::digest).collect()
    }

    /// The router that starts it, in place of a launcher.
    pub fn router(&self) -> Option<&Label> {
        self.learnt.as_ref()?.router.as_ref()
    }

    /// Whether clients count on its address. A line that is typed into a shell now and then has none that do.
    pub fn has_clients(&self) -> bool {
        self.learnt.is_none() || self.unit.is_some()
    }

    /// What `workload remove` stops being learnt.
    pub fn served(&self) -> Option<Sha256> {
        self.learnt.as_ref().map(|learnt| learnt.served).or_else(|| self.line.settings().served())
    }

    /// The same workload with another of its model's lines, which has yet to be tried.
    #[must_use]
    pub fn with_line(&self, note: &Note) -> Self {
        let learnt = self.learnt.clone().map(|learnt| Learnt { places: note.places.clone(), ..learnt });
        let unit = note.unit.clone().or(self.unit.clone());
        Self { line: note.line.clone(), unit, learnt, baseline: None, failure: None, pending: None, ..self.clone() }
    }

    /// The share of its speed that it may lose.
    pub fn allowance(&self) -> f64 {
        f64::from(self.max_slowdown) / 100.0
    }

    /// The workload once it is known which build is active, and so whether a switch has happened.
    pub fn settled(mut self, active: Option<BuildKey>) -> Option<Self> {
        match self.pending.take().filter(|(build, _)| Some(*build) == active).map(|(_, change)| change) {
            None => Some(self),
            Some(Change::Baseline(baseline)) => {
                let previous = self.baseline.replace(*baseline).map(Box::new);
                Some(Self { previous, failure: None, ..self })
            }
            Some(Change::Failing(why)) => Some(Self { failure: Some(why), ..self }),
            Some(Change::Untried) => Some(Self { baseline: None, failure: None, ..self }),
            Some(Change::Forgotten) => None,
        }
    }

    pub fn note_wrong(&mut self, setup: Sha256) {
        self.wrong.retain(|known| *known != setup);
        self.wrong.insert(0, setup);
        self.wrong.truncate(MOST_WRONG);
    }
}

/// Changes with any of them, and with their files.
pub fn digest(workloads: &[Workload]) -> Sha256 {
    let mut keys: Vec<_> = workloads.iter().map(|workload| (workload.inputs(), workload.max_slowdown)).collect();
    keys.sort_by_key(|(inputs, _)| inputs.line);
    keys.iter()
        .fold(Key::default(), |key, (inputs, slowdown)| key.with(inputs.line).with(inputs.files).with(slowdown))
        .finish()
}
