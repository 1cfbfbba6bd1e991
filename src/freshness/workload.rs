//! A workload's baseline holds until its line or the content of one of its files has changed.
//!
//! The files' sizes and times are compared first. Their content is sampled only if those differ, so a `touch` costs no
//! new baseline.

use std::path::PathBuf;

use crate::digest::{self, Key, Sha256};
use crate::domain::baseline::{Baseline, Inputs};
use crate::domain::verdict::WorkloadKeys;
use crate::domain::workload::{State, Workload};
use crate::host;
use crate::label::Label;

pub fn state(workload: &Workload) -> State {
    if workload.failure().is_some() {
        State::Failing
    } else if baseline(workload).is_some() {
        State::Proven
    } else {
        State::Untried
    }
}

/// Returns the reference's baseline, if that was taken with this line and with the files as they are now.
pub fn baseline(workload: &Workload) -> Option<&Baseline> {
    let baseline = workload.reference()?.baseline.as_ref()?;
    (baseline.inputs.stamp == stamp(workload) || baseline.inputs.content == content(workload)).then_some(baseline)
}

/// Returns whether the workload has passed or failed with this set-up. A failure counts only while the files are the
/// same.
pub fn was_tried_on(workload: &Workload, setup: Sha256) -> bool {
    workload.standing().is_some_and(|standing| {
        standing.setup == Some(setup)
            && standing.failure.as_ref().is_none_or(|failure| failure.stamp == Some(stamp(workload)))
    })
}

/// Gives the baseline the files' new stamp after a `touch`, so that the files need not be read again.
pub fn renew_stamp(workload: &mut Workload) {
    let Some(inputs) = baseline(workload).map(|baseline| baseline.inputs) else { return };
    let stamp = stamp(workload);
    for reference in workload.standings.iter_mut().filter_map(|standing| standing.reference.as_mut()) {
        if let Some(baseline) = reference.baseline.as_mut().filter(|baseline| baseline.inputs == inputs) {
            baseline.inputs.stamp = stamp;
        }
    }
}

/// Returns the keys under which a profile's verdicts are filed now.
pub fn workload_keys<'a>(profile: &Label, workloads: impl IntoIterator<Item = &'a Workload>) -> WorkloadKeys {
    WorkloadKeys::new(profile, workloads.into_iter().map(|workload| (workload.name.clone(), key(workload))))
}

pub fn inputs(workload: &Workload) -> Inputs {
    Inputs { stamp: stamp(workload), content: content(workload) }
}

/// Returns a hash that changes with the line, and whenever one of its files is written or touched.
pub fn stamp(workload: &Workload) -> Sha256 {
    hash_with_files(workload, |path| host::stamp(path))
}

fn content(workload: &Workload) -> Sha256 {
    hash_with_files(workload, |path| digest::sample(path).unwrap_or_default())
}

fn hash_with_files(workload: &Workload, describe: impl Fn(&PathBuf) -> String) -> Sha256 {
    let files = workload.line.settings().files();
    let line = Key::default().with(workload.line.key()).with_all(workload.check.iter().map(|check| check.display()));
    line.with_all(files.iter().chain(&workload.check).map(describe)).finish()
}

/// Returns a hash of everything that bears on a verdict. It stays the same after a `touch`.
fn key(workload: &Workload) -> Sha256 {
    let inputs = baseline(workload).map_or_else(|| stamp(workload), |baseline| baseline.inputs.content);
    Key::default().with(inputs).with(workload.max_slowdown).finish()
}
