//! `manifests/reports.toml`.

use serde::Deserialize;

use crate::gfx::{Backend, Gfx};

super::embed!(REPORTS: Reports = "reports.toml");

#[derive(Deserialize)]
pub struct Reports {
    report: Vec<Report>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    backend: Backend,
    pub gfx: Vec<Gfx>,
    pub first_build: u64,
    pub last_build: u64,
    pub symptom: String,
}

/// `number` is llama.cpp's own build number, where that is known.
pub fn against(number: Option<u64>, backend: Backend, targets: &[Gfx]) -> Option<&'static Report> {
    REPORTS.report.iter().find(|report| {
        report.backend == backend
            && number.is_some_and(|number| (report.first_build..=report.last_build).contains(&number))
            && targets.iter().any(|gfx| report.gfx.contains(gfx))
    })
}
