//! The facts that `status` gathers, and the rules that say which of them need the owner's attention.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::build::{BuildFailure, Record};
use super::choices::Choices;
use super::evidence::{Evidence, Objection};
use super::run::{Command, Run, RunError};
use super::service::{Health, OtherProgram, Service};
use super::workload::Workload;
use crate::clock::DAY;
use crate::error::{Cause, Error};
use crate::label::Label;
use crate::publisher::Tag;
use crate::systemd::{Activity, Unit};

const LONGEST_LAG: u64 = 7 * DAY;

pub struct Status {
    pub profiles: Vec<ProfileStatus>,
    pub services: Vec<ServiceStatus>,
    pub timer: Option<Timer>,
    /// The problems that stop every update until the owner acts, such as a full disk.
    pub obstacles: Vec<Error>,
}

pub struct Timer {
    /// The time at which the timer was turned on.
    pub since: u64,
    /// The longest time between two of its runs.
    pub period: u64,
    /// The timer's calendar expression.
    pub calendar: Option<String>,
}

pub struct ProfileStatus {
    pub name: Label,
    pub active: Result<Record, Error>,
    pub choices: Choices,
    /// The release that a rollback keeps `update` from.
    pub rolled_back_from: Option<Tag>,
    pub workloads: Result<Vec<Workload>, Error>,
    /// The missing files of workloads without which no update can go ahead.
    pub missing_files: Vec<Objection>,
    pub last_run: Option<Run>,
    pub last_update: Option<Run>,
    /// When the active build's probation began, while it lasts.
    pub probation_since: Option<u64>,
}

pub struct ServiceStatus {
    pub service: Service,
    pub activity: Result<Activity, Error>,
    /// This is `None` unless the service is running.
    pub server: Option<ServerStatus>,
    /// Whether gfxup has stopped it, and has yet to start it.
    pub awaits_restart: bool,
    /// Whether gfxup has stopped it for a run that is still under way.
    pub is_paused: bool,
}

pub struct ServerStatus {
    pub health: Health,
    /// The ids of the builds that its processes run.
    pub builds: Vec<String>,
    pub other_program: Option<OtherProgram>,
    /// The URL at which clients reach it. One that other machines can use is preferred.
    pub url: Option<String>,
    /// The models that it has loaded.
    pub models: Vec<String>,
    /// Whether a request need not name a model.
    pub is_one_model: bool,
    pub needs_key: bool,
    /// A file without which it could not start again.
    pub missing_file: Option<PathBuf>,
    /// An address at which it serves anyone on the network without a key.
    pub open_address: Option<SocketAddr>,
}

pub enum Concern {
    /// Something could not be read or reached.
    Unknown(Error),
    BuildFails(Label, BuildFailure),
    RunFailed(Label, RunError),
    ServiceDown(Unit, Activity),
    ServerUnwell(Unit, Health),
    RunsOtherProgram(Unit, Box<OtherProgram>),
    CouldNotRestart(Unit, PathBuf),
    Unguarded(Unit),
    CannotBeTried(Objection),
    WorkloadFails(Objection),
    Behind(Label, u64),
    NoRun(u64),
}

impl Concern {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Unknown(Error { cause, .. })
            | Self::BuildFails(_, BuildFailure { cause, .. })
            | Self::RunFailed(_, RunError { cause, .. })
            | Self::CannotBeTried(Objection { cause, .. })
            | Self::WorkloadFails(Objection { cause, .. }) => cause.clone(),
            Self::ServiceDown(..) | Self::ServerUnwell(..) => Cause::SERVICE,
            Self::CouldNotRestart(..) => Cause::MISSING_MODEL,
            Self::Unguarded(_) | Self::RunsOtherProgram(..) => Cause::NO_WORKLOAD,
            Self::Behind(..) => Cause::BEHIND,
            Self::NoRun(_) => Cause::NO_RUN,
        }
    }
}

impl Status {
    pub fn concerns(&self, now: u64) -> Vec<Concern> {
        let mut concerns: Vec<_> = self.services.iter().filter_map(|service| self.of_service(service)).collect();
        concerns.extend(self.obstacles.iter().cloned().map(Concern::Unknown));
        for profile in &self.profiles {
            concerns.extend(profile.concerns(now, &self.obstacles));
        }
        if let Some(timer) = &self.timer {
            let updates = self.profiles.iter().filter_map(|profile| Some(profile.last_update.as_ref()?.time));
            let latest = updates.fold(timer.since, u64::max);
            if now + DAY >= latest + timer.period + LONGEST_LAG {
                concerns.push(Concern::NoRun(latest));
            }
        }
        concerns
    }

    fn of_service(&self, status: &ServiceStatus) -> Option<Concern> {
        let unit = status.service.unit.clone();
        match status.activity {
            Err(ref error) => return Some(Concern::Unknown(error.clone())),
            Ok(Activity::Running | Activity::Starting) => {}
            _ if status.is_paused => return None,
            // Its owner has stopped it, or another unit that conflicts with it is running.
            Ok(Activity::Stopped | Activity::Stopping) if !status.awaits_restart => return None,
            Ok(down) => return Some(Concern::ServiceDown(unit, down)),
        }
        if let Some(server) = &status.server {
            if [Health::Closed, Health::Hung].contains(&server.health) {
                return Some(Concern::ServerUnwell(unit, server.health));
            }
            if let Some(program) = &server.other_program {
                return Some(Concern::RunsOtherProgram(unit, program.clone().into()));
            }
            if let Some(path) = &server.missing_file {
                let gone = Evidence::FileAway { path: path.clone() };
                let mut missing = self.profiles.iter().flat_map(|profile| &profile.missing_files);
                let is_reported_for_workload = missing.any(|why| why.evidence.contains(&gone));
                return if is_reported_for_workload {
                    None
                } else {
                    Some(Concern::CouldNotRestart(unit, path.clone()))
                };
            }
        }
        (!self.profiles.iter().any(|profile| profile.guards(&status.service))).then_some(Concern::Unguarded(unit))
    }
}

impl ProfileStatus {
    pub fn guards(&self, service: &Service) -> bool {
        let is_own = service.profile.as_ref().is_none_or(|name| *name == self.name);
        self.workloads.iter().flatten().any(|workload| match &workload.unit {
            Some(unit) => unit == service.unit.as_str(),
            // With learning off, nothing says which service a typed line stands for.
            None => is_own && workload.learnt.is_none(),
        })
    }

    fn concerns(&self, now: u64, obstacles: &[Error]) -> Vec<Concern> {
        let errors = [self.active.as_ref().err(), self.workloads.as_ref().err()].into_iter().flatten();
        let mut concerns: Vec<_> = errors.cloned().map(Concern::Unknown).collect();
        let failure = self.active.as_ref().ok().and_then(|active| active.failure.clone());
        concerns.extend(failure.map(|failure| Concern::BuildFails(self.name.clone(), failure)));
        concerns.extend(self.missing_files.iter().cloned().map(Concern::CannotBeTried));
        // Only runs that nobody attends are reported, since whoever typed a command has seen it fail.
        if let Some(Run { command: Command::Update | Command::Settle, error: Some(error), .. }) = &self.last_run
            && !error.may_pass
            && !is_checked_by_status(&error.cause, obstacles)
        {
            concerns.push(Concern::RunFailed(self.name.clone(), error.clone()));
        }
        let counted_on = self.workloads.iter().flatten().filter(|workload| workload.is_guarded());
        concerns.extend(counted_on.filter_map(|workload| workload.failure().cloned()).map(Concern::WorkloadFails));
        let behind = self.last_run.as_ref().and_then(Run::behind_since).filter(|since| now >= since + LONGEST_LAG);
        concerns.extend(behind.map(|since| Concern::Behind(self.name.clone(), since)));
        concerns
    }
}

/// `status` looks at these causes afresh, so that the owner need not run an update to see that they are fixed.
fn is_checked_by_status(cause: &Cause, obstacles: &[Error]) -> bool {
    [Cause::SERVICE, Cause::MISSING_MODEL, Cause::CORRUPT_MODEL, Cause::BAD_INPUT].contains(cause)
        || obstacles.iter().any(|error| error.cause == *cause)
}
