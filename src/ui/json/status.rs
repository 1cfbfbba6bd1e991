//! The documents of `status`, `history` and `service`, and what a notifier gets.

use serde::Serialize;

use super::builds::Build;
use super::workloads::Workload;
use crate::domain::candidate::Rejection;
use crate::domain::concern::{self, ProfileStatus, ServiceStatus};
use crate::domain::event::Event;
use crate::domain::run::{self, Command};
use crate::domain::service::Health;
use crate::domain::service::OtherProgram;
use crate::error::Cause;
use crate::label::Label;
use crate::publisher::Tag;
use crate::store::Store;
use crate::systemd::{Activity, Unit};
use crate::ui::{Wording, choices, events, status};

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    own: Option<Profile>,
    other_profiles: Vec<Profile>,
    services: Vec<Service>,
    timer: bool,
    concerns: Vec<Concern>,
}

#[derive(Serialize)]
struct Profile {
    profile: Label,
    build: Option<Build>,
    choices: Vec<String>,
    pin: Option<String>,
    rolled_back_from: Option<Tag>,
    on_probation: bool,
    workloads: Vec<Workload>,
    last_run: Option<Run>,
    held: Vec<Hold>,
}

#[derive(Serialize)]
struct Service {
    unit: Unit,
    profile: Option<Label>,
    state: Option<Activity>,
    health: Option<Health>,
    url: Option<String>,
    models: Vec<String>,
    builds: Vec<String>,
    /// The llama.cpp that it runs, if that is not gfxup's.
    other_program: Option<String>,
}

#[derive(Serialize)]
pub struct Concern {
    cause: Cause,
    detail: String,
}

#[derive(Clone, Serialize)]
pub struct Hold {
    #[serde(flatten)]
    rejection: Rejection,
    since: String,
}

#[derive(Serialize)]
pub struct History {
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Run {
    time: String,
    command: Command,
    profile: Label,
    build: Option<String>,
    ok: bool,
    error: Option<Concern>,
    downtime_seconds: f64,
    events: Vec<Told>,
}

/// An event with its words.
#[derive(Clone, Serialize)]
pub struct Told {
    #[serde(flatten)]
    event: Event,
    message: String,
}

#[derive(Serialize)]
pub struct ChangedService {
    pub changed: bool,
    pub unit: Unit,
    /// Where a client on this machine reaches it.
    pub url: Option<String>,
    /// Where a client on another machine does.
    pub network_url: Option<String>,
    pub timer: bool,
}

impl ChangedService {
    pub fn address(&self) -> Option<&String> {
        self.network_url.as_ref().or(self.url.as_ref())
    }
}

#[derive(Serialize)]
pub struct Log {
    pub lines: Vec<String>,
}

/// `event` is `switched`, `switch-undone` or `needs-owner`.
#[derive(Serialize)]
pub struct Notice {
    pub event: &'static str,
    pub message: String,
    pub profile: Label,
    pub from: Option<String>,
    pub to: Option<String>,
    pub concerns: Vec<Concern>,
}

impl Status {
    pub fn new(store: &Store, status: &concern::Status, concerns: &[concern::Concern]) -> Self {
        let profile = |profile: &ProfileStatus| Profile {
            profile: profile.name.clone(),
            build: profile.active.as_ref().ok().map(|active| Build::kept(&store.with_profile(&profile.name), active)),
            choices: choices::flags(&profile.choices),
            pin: profile.choices.pin(),
            rolled_back_from: profile.rolled_back_from.clone(),
            on_probation: profile.probation_since.is_some(),
            workloads: profile.workloads.iter().flatten().map(Into::into).collect(),
            last_run: profile.last_run.as_ref().map(Into::into),
            held: profile.last_run.iter().flat_map(|run| &run.held).map(Into::into).collect(),
        };
        let service = |ServiceStatus { service, activity, server, .. }: &ServiceStatus| Service {
            unit: service.unit.clone(),
            profile: service.profile.clone(),
            state: activity.as_ref().ok().copied(),
            health: server.as_ref().map(|server| server.health),
            url: server.as_ref().and_then(|server| server.url.clone()),
            models: server.iter().flat_map(|server| server.models.clone()).collect(),
            builds: server.iter().flat_map(|server| server.builds.clone()).collect(),
            other_program: server.as_ref().and_then(|server| server.other_program.clone()).map(
                |program| match program {
                    OtherProgram::OnHost { path, .. } => super::path(path),
                    OtherProgram::Image { image, .. } => image,
                },
            ),
        };
        let mut profiles = status.profiles.iter().map(profile);
        Self {
            own: profiles.next(),
            other_profiles: profiles.collect(),
            services: status.services.iter().map(service).collect(),
            timer: status.timer.is_some(),
            concerns: concerns.iter().map(Into::into).collect(),
        }
    }
}

impl From<&concern::Concern> for Concern {
    fn from(concern: &concern::Concern) -> Self {
        Self { cause: concern.cause(), detail: status::concern(concern).0 }
    }
}

impl From<&run::Hold> for Hold {
    fn from(hold: &run::Hold) -> Self {
        Self { rejection: hold.rejection.clone(), since: super::time(hold.since) }
    }
}

impl From<&run::Run> for Run {
    fn from(run: &run::Run) -> Self {
        Self {
            time: super::time(run.time),
            command: run.command,
            profile: run.profile.clone(),
            build: run.build.clone(),
            ok: run.error.is_none(),
            error: run.error.clone().map(|error| Concern { cause: error.cause, detail: error.message }),
            downtime_seconds: run.downtime_seconds,
            events: run.events.iter().map(Into::into).collect(),
        }
    }
}

impl From<&Event> for Told {
    fn from(event: &Event) -> Self {
        Self { event: event.clone(), message: events::line(event, Wording::Full) }
    }
}
