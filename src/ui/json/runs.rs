//! The documents of `install`, `update`, `verify`, `explain` and `bisect`.

use serde::Serialize;

use super::Outcome;
use super::builds::{Build, Candidate, Check};
use super::store::Variables;
use crate::diagnose::Diagnosis;
use crate::domain::candidate::Rejection;
use crate::domain::event::Event;
use crate::domain::recent::Change;
use crate::engine::report::{self, RunReport};
use crate::error::Cause;
use crate::gfx::Backend;
use crate::ops::bisect::Culprit;
use crate::publisher::Tag;
use crate::store::Store;
use crate::ui;

/// The fields that `install`, `update` and `verify` always have.
#[derive(Clone, Default, Serialize)]
pub struct Run {
    pub changed: bool,
    pub degraded: bool,
    pub build: Option<Build>,
    pub checks: Vec<Check>,
    pub rejected: Vec<Rejection>,
    pub repairs: Vec<String>,
    pub events: Vec<super::status::Told>,
}

#[derive(Serialize)]
pub struct Installed {
    #[serde(flatten)]
    pub run: Run,
    pub dropped: Vec<String>,
}

#[derive(Serialize)]
pub struct Pinned {
    #[serde(flatten)]
    pub run: Run,
    pub pin: Option<String>,
}

#[derive(Serialize)]
pub struct DryRun {
    #[serde(flatten)]
    pub run: Run,
    pub candidates: Vec<Candidate>,
}

#[derive(Serialize)]
pub struct VerifiedInPlace {
    #[serde(flatten)]
    pub run: Run,
    pub environment: Option<Variables>,
}

#[derive(Serialize)]
pub struct VerifiedSeveral {
    #[serde(flatten)]
    pub run: Run,
    pub results: Vec<VerifiedPath>,
}

#[derive(Serialize)]
pub struct VerifiedPath {
    pub path: String,
    #[serde(flatten)]
    pub outcome: Outcome<serde_json::Value>,
}

#[derive(Clone, Default, Serialize)]
pub struct Update {
    #[serde(flatten)]
    pub run: Run,
    pub available: Option<Candidate>,
    pub withheld: Option<Candidate>,
    pub held: Vec<super::status::Hold>,
    pub still_running: Vec<String>,
}

#[derive(Serialize)]
pub struct UpdateAll {
    #[serde(flatten)]
    pub run: Run,
    pub available: Option<Candidate>,
    pub profiles: Vec<ProfileUpdate>,
}

#[derive(Serialize)]
pub struct ProfileUpdate {
    pub name: String,
    #[serde(flatten)]
    pub outcome: Outcome<Update>,
}

#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    pub recent_changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Bisected<'a> {
    first_bad: Release<'a>,
    last_good: Release<'a>,
    cause: &'a Cause,
    detail: &'a str,
    skipped: &'a [Tag],
    compare_url: &'a Option<String>,
    publisher: &'a str,
    backend: Backend,
}

#[derive(Serialize)]
struct Release<'a> {
    tag: &'a Tag,
    commit: &'a Option<String>,
}

impl Run {
    pub fn of(store: &Store, report: &RunReport) -> Self {
        let repair =
            |event: &Event| if let Event::Repair(repair) = event { Some(ui::events::repair(repair)) } else { None };
        Self {
            changed: report.has_changed(),
            degraded: report.is_degraded,
            build: report.active.as_ref().map(|active| Build::kept(store, active)),
            checks: report.checks.iter().map(Check::from).collect(),
            rejected: report::rejections(&report.events).map(|(rejection, _)| rejection.clone()).collect(),
            events: report.events.iter().filter(|event| event.is_worth_keeping()).map(Into::into).collect(),
            repairs: report.events.iter().filter_map(repair).collect(),
        }
    }
}

impl<'a> From<&'a Culprit> for Bisected<'a> {
    fn from(found: &'a Culprit) -> Self {
        let release = |(tag, commit): &'a (Tag, Option<String>)| Release { tag, commit };
        let Culprit { first_bad, last_good, cause, detail, skipped, compare_url, publisher, backend } = found;
        Self {
            first_bad: release(first_bad),
            last_good: release(last_good),
            cause,
            detail,
            skipped,
            compare_url,
            publisher,
            backend: *backend,
        }
    }
}
