//! From evidence to cause: one engine for `explain`, `run` and the ladder's rejections.

mod access;
mod clues;
pub mod doctor;
mod finding;
mod kernel_log;
mod lines;
mod matcher;
mod pattern;
pub mod redact;
mod remedy;
mod ruling;
mod signs;
pub mod tuning;

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::Serialize;

use crate::error::Cause;
use crate::manifests::failures::{self, Advice};
use crate::process::{Ending, Signal};
use lines::Lines;
use ruling::Ruling;
use signs::Signs;

pub use kernel_log::KernelLog;
pub use remedy::Dialect;

/// A block of this many bytes is matched on several cores.
const LEAST_TO_SHARE: usize = 256 << 10;
/// Each core that takes part needs megabytes for its own states of the patterns.
const MOST_THREADS: usize = 4;
/// A thread takes this many lines at a time.
const SHARE: usize = 16;

/// The threads last, because a new one would have to work out the states of the patterns again.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    ThreadPoolBuilder::new().num_threads(threads).build().ok()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Certain,
    Probable,
}

#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// `None` when the log shows no failure.
    pub cause: Option<Cause>,
    pub confidence: Option<Confidence>,
    pub summary: Option<&'static str>,
    pub signal: Option<String>,
    /// The deciding lines.
    pub evidence: Vec<String>,
    pub red_herrings: Vec<RedHerring>,
    /// The line in which the program itself suggests a cure.
    pub own_advice: Option<String>,
    pub remedy: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RedHerring {
    pub line: String,
    pub why: &'static str,
}

impl Diagnosis {
    /// The cause, unless it only says that something crashed or failed.
    pub fn root_cause(&self) -> Option<Cause> {
        self.cause
            .clone()
            .filter(|cause| ![Cause::STARTUP_CRASH, Cause::INFERENCE_CRASH, Cause::UNKNOWN].contains(cause))
    }
}

/// What a live run knows and a log lacks.
#[derive(Clone, Copy)]
pub enum Observation {
    IntegratedBesideDiscrete,
    /// The same, for what only a live run may conclude from it.
    IntegratedExposed,
    DeviceDenied,
    VersionCrashes,
    CpuWanted,
    PortTaken,
    ModelUnreadable,
    ModelBroken,
}

/// Reads a log of any length in bounded memory.
#[derive(Default)]
pub struct Scanner {
    lines: Lines,
    signs: Signs,
    pub dialect: Dialect,
}

pub fn diagnose(log: &str, ending: Option<Ending>) -> Diagnosis {
    let mut scanner = Scanner::default();
    scanner.feed(log.as_bytes());
    scanner.conclude(ending)
}

impl Scanner {
    /// With its patterns compiled, so that this work does not compete with a tool that has just started.
    pub fn warmed_up() -> Self {
        matcher::warm_up();
        Self::default()
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let text = self.lines.take(bytes);
        self.read(&text);
    }

    fn read(&mut self, text: &str) {
        let pieces = lines::split(text);
        let batches: Vec<_> = if text.len() >= LEAST_TO_SHARE
            && let Some(pool) = POOL.as_ref()
        {
            pool.install(|| pieces.par_chunks(SHARE).map(matcher::hits).collect())
        } else {
            pieces.chunks(SHARE).map(matcher::hits).collect()
        };
        for (hits, batch) in batches.into_iter().zip(pieces.chunks(SHARE)) {
            self.signs.read_batch(hits, batch.len() as u64);
        }
    }

    /// Whether the log so far has shown a sign of `manifests/failures.toml`.
    pub fn has_seen(&self, sign: &str) -> bool {
        self.signs.seen(sign).is_some()
    }

    pub fn observe(&mut self, observation: Observation, evidence: &str) {
        let sign = match observation {
            Observation::IntegratedBesideDiscrete => "integrated-beside-discrete",
            Observation::IntegratedExposed => "integrated-exposed",
            Observation::DeviceDenied => "kfd-denied",
            Observation::VersionCrashes => "version-crashes",
            Observation::CpuWanted => "cpu-wanted",
            Observation::PortTaken => "port-found-taken",
            Observation::ModelUnreadable => "model-found-unreadable",
            Observation::ModelBroken => "model-found-broken",
        };
        self.signs.raise(sign, evidence);
    }

    pub fn conclude(mut self, ending: Option<Ending>) -> Diagnosis {
        let rest = self.lines.rest();
        self.read(&rest);
        let mut signs = self.signs.finish();
        let ending = ending.or(signs.reported_ending());
        match ending {
            Some(ending @ Ending::Killed(signal)) => signs.raise(&signal.to_string(), &format!("the process {ending}")),
            Some(ending @ Ending::Exited(code)) if code != 0 => {
                signs.raise("failing-exit", &format!("the process {ending}"))
            }
            _ => {}
        }
        let logged =
            ["SIGSEGV", "SIGILL", "SIGBUS", "SIGABRT", "SIGKILL"].into_iter().find(|name| signs.seen(name).is_some());
        let signal = ending.and_then(Ending::signal).or_else(|| Signal::from_name(logged?));
        let dialect = Dialect { number: self.dialect.number.or(signs.build_number()), ..self.dialect };
        let mut diagnosis =
            ruling::decide(&signs).map(|ruling| describe(&ruling, &signs, &dialect)).unwrap_or_default();
        diagnosis.signal = signal.map(|signal| signal.to_string());
        diagnosis.red_herrings = signs.herrings();
        diagnosis.red_herrings.retain(|herring| !diagnosis.evidence.contains(&herring.line));
        diagnosis
    }
}

fn describe(Ruling { rule, sightings, is_certain }: &Ruling, signs: &Signs, dialect: &Dialect) -> Diagnosis {
    let advice = failures::advice(&rule.cause);
    let mut diagnosis = Diagnosis {
        cause: Some(rule.cause.clone()),
        confidence: Some(if *is_certain { Confidence::Certain } else { Confidence::Probable }),
        summary: advice.map(|advice| advice.summary.as_str()),
        own_advice: sightings.first().and_then(|sighting| sighting.advice()),
        remedy: rule.remedy.clone().or(advice.map(Advice::all_steps)).map(|remedy| dialect.spell(&remedy)),
        ..Diagnosis::default()
    };
    let mut lines: Vec<_> = sightings.iter().map(|sighting| sighting.text()).collect();
    lines.extend(signs.seen("version-crashes").map(|sighting| sighting.text()));
    if diagnosis.root_cause().is_none() {
        // No rule knows this failure, so the reader needs the program's own words.
        lines.extend(signs.last_errors());
        diagnosis.own_advice = diagnosis.own_advice.or(signs.advice_with_last_errors());
    }
    if rule.cause == Cause::UNKNOWN_FLAG {
        diagnosis.remedy = dialect.correction(&lines[0]).or(diagnosis.remedy);
    }
    for line in lines {
        if !diagnosis.evidence.contains(&line) {
            diagnosis.evidence.push(line);
        }
    }
    diagnosis
}
