//! What needs the owner, and what `status` goes by to say so.

use super::build::{DAY, Failure, Record};
use super::choices::Choices;
use super::evidence::Objection;
use super::run::{Command, Run};
use super::service::Service;
use super::workload::Workload;
use crate::error::{Cause, Error};
use crate::label::Label;
use crate::publisher::Tag;
use crate::systemd::{Activity, Unit};

const LONGEST_LAG: u64 = 7 * DAY;

pub struct Status {
    pub profiles: Vec<ProfileStatus>,
    pub services: Vec<ServiceStatus>,
    pub timer_since: Option<u64>,
}

pub struct ProfileStatus {
    pub name: Label,
    pub active: Result<Record, Error>,
    pub choices: Choices,
    /// The release that a rollback keeps `update` from.
    pub rolled_back_from: Option<Tag>,
    pub workloads: Result<Vec<Workload>, Error>,
    pub last_run: Option<Run>,
    pub last_update: Option<Run>,
    /// When the active build's probation began, while it lasts.
    pub probation_since: Option<u64>,
}

pub struct ServiceStatus {
    pub service: Service,
    pub activity: Result<Activity, Error>,
    /// The ids of the builds that its processes run.
    pub builds: Vec<String>,
    /// Whether a run that is under way has stopped it.
    pub is_paused: bool,
}

pub enum Concern {
    /// Something could not be read or reached.
    Unknown(Error),
    BuildFails(Label, Failure),
    RunFailed(Label, super::run::Failure),
    ServiceDown(Unit, Activity),
    Unguarded(Unit),
    WorkloadFails(Objection),
    Behind(Label, u64),
    NoRun(u64),
}

impl Concern {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Unknown(Error { cause, .. })
            | Self::BuildFails(_, Failure { cause, .. })
            | Self::RunFailed(_, super::run::Failure { cause, .. })
            | Self::WorkloadFails(Objection { cause, .. }) => cause.clone(),
            Self::ServiceDown(..) => Cause::SERVICE,
            Self::Unguarded(_) => Cause::NO_WORKLOAD,
            Self::Behind(..) => Cause::BEHIND,
            Self::NoRun(_) => Cause::NO_RUN,
        }
    }
}

impl Status {
    pub fn concerns(&self, now: u64) -> Vec<Concern> {
        let mut concerns: Vec<_> = self.services.iter().filter_map(|service| self.of_service(service)).collect();
        concerns.extend(self.profiles.iter().flat_map(|profile| profile.concerns(now)));
        let updates = self.profiles.iter().filter_map(|profile| Some(profile.last_update.as_ref()?.time));
        let latest = self.timer_since.and(updates.chain(self.timer_since).max());
        concerns.extend(latest.filter(|time| now >= time + LONGEST_LAG).map(Concern::NoRun));
        concerns
    }

    fn of_service(&self, ServiceStatus { service, activity, is_paused, .. }: &ServiceStatus) -> Option<Concern> {
        let guards = |profile: &ProfileStatus| {
            let is_own = service.profile.as_ref().is_none_or(|name| *name == profile.name);
            profile.workloads.iter().flatten().any(|workload| match &workload.unit {
                Some(unit) => unit == service.unit.as_str(),
                // With learning off, nothing says which service a typed line stands for.
                None => is_own && workload.learnt.is_none(),
            })
        };
        match activity {
            Err(error) => Some(Concern::Unknown(error.clone())),
            Ok(down) if !is_paused && !matches!(down, Activity::Running | Activity::Starting) => {
                Some(Concern::ServiceDown(service.unit.clone(), *down))
            }
            Ok(_) => (!self.profiles.iter().any(guards)).then(|| Concern::Unguarded(service.unit.clone())),
        }
    }
}

impl ProfileStatus {
    fn concerns(&self, now: u64) -> Vec<Concern> {
        let errors = [self.active.as_ref().err(), self.workloads.as_ref().err()].into_iter().flatten();
        let mut concerns: Vec<_> = errors.cloned().map(Concern::Unknown).collect();
        let failure = self.active.as_ref().ok().and_then(|active| active.failure.clone());
        concerns.extend(failure.map(|failure| Concern::BuildFails(self.name.clone(), failure)));
        // Whoever typed a command has seen it fail, and a service says for itself whether it is back.
        let unattended = self.last_run.iter().filter(|run| matches!(run.command, Command::Update | Command::Settle));
        let errors = unattended
            .filter_map(|run| run.error.clone())
            .filter(|error| !error.may_pass && error.cause != Cause::SERVICE);
        concerns.extend(errors.map(|error| Concern::RunFailed(self.name.clone(), error)));
        let counted_on = self.workloads.iter().flatten().filter(|workload| workload.is_guarded());
        concerns.extend(counted_on.filter_map(|workload| workload.failure().cloned()).map(Concern::WorkloadFails));
        let behind = self.last_run.as_ref().and_then(Run::behind_since).filter(|since| now >= since + LONGEST_LAG);
        concerns.extend(behind.map(|since| Concern::Behind(self.name.clone(), since)));
        concerns
    }
}
