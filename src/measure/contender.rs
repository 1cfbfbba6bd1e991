//! A build that is measured, and the work that it is given.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::checks::model::{Pace, Reading, Sat, Subject};
use crate::checks::{Facts, Layout};
use crate::environment::{self, Inherited, Plan};
use crate::error::Result;
use crate::guards;
use crate::host::Host;
use crate::llama::miniature;
use crate::manifests::miniatures;
use crate::progress::{Progress, Unit};

pub const GATE: Pace = Pace { prompt: 512, generated: 32, runs: 3, least: Duration::from_millis(600), is_loose: true };

pub struct Contender {
    pub name: String,
    pub subject: Subject,
    number: Option<u64>,
}

pub struct Job {
    /// Such as "the workload `chat`".
    pub name: String,
    pub arguments: Vec<OsString>,
    /// The share of speed that may be lost.
    pub allowed: f64,
    /// The first turn settles it for all that follow.
    pub pace: Cell<Pace>,
}

impl Contender {
    /// `number` is llama.cpp's own build number.
    pub fn new(name: String, layout: Layout, plan: &Plan, facts: &Facts, number: Option<u64>, host: &Host) -> Self {
        let environment = environment::environment(plan, &layout.root, &host.topology, &Inherited::for_proof());
        Self { name, number, subject: Subject { layout, environment, facts: facts.clone(), backend: plan.backend } }
    }

    #[must_use]
    pub fn called(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn arguments(&self, job: &Job) -> Vec<OsString> {
        guards::applied(&job.arguments, &self.subject.facts, self.number, self.subject.backend)
    }

    /// The server is stopped before this returns, so only one copy of a model is ever loaded.
    pub fn sit(&self, job: &Job, reading: Reading, progress: &dyn Progress) -> Result<Sat> {
        let _working = progress.meter(&format!("running {} on {}", job.name, self.name), Unit::Steps);
        let sat = self.subject.sit(&self.arguments(job), reading, Some(job.pace.get()))?;
        sat.iter().filter_map(|sitting| sitting.pace).for_each(|pace| job.pace.set(pace));
        Ok(sat)
    }
}

impl Job {
    /// For those who have no workload. It is so small that only a threefold slowdown means anything.
    pub fn miniature(folder: &Path) -> io::Result<Self> {
        let model = folder.join("dense.gguf");
        fs_err::write(&model, miniature::write(miniatures::family("dense"), None))?;
        let flags = ["-c", "512", "-np", "1", "-t", "1", "-ngl", "99", "-m"].map(OsString::from);
        let pace =
            Cell::new(Pace { prompt: 64, generated: 16, runs: 2, least: Duration::from_millis(100), is_loose: false });
        Ok(Self {
            name: "a miniature".into(),
            arguments: flags.into_iter().chain([model.into()]).collect(),
            allowed: 2.0 / 3.0,
            pace,
        })
    }
}
