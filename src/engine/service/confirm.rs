//! Sees how a service serves before it is stopped, and that it does the same afterwards.

use std::time::{Duration, Instant};

use super::{Patience, Servers, ServiceManager};
use crate::clock;
use crate::domain::evidence::ServiceProblem;
use crate::domain::service::{Front, Serving, WhyUnconfirmed};
use crate::domain::standing;
use crate::error::Result;
use crate::llama::{Endpoint, Refusal};
use crate::store::Store;
use crate::systemd::{Activity, Unit, UnitState};

/// How long it must stay up after it has answered, or where it cannot be asked.
const STEADY: Duration = Duration::from_millis(1500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// For a server that has no baseline to say how long it takes.
const USUAL_LIMIT: Duration = Duration::from_secs(300);

pub enum Confirmation {
    /// With the address at which it answered.
    Confirmed(String),
    Doubtful(WhyUnconfirmed),
    Failed(ServiceProblem),
}

impl ServiceManager {
    /// Only what it does now is demanded of it later, so that its own faults are never a new build's.
    /// A server that `is_silent` is not asked for an answer that would not come.
    pub(super) fn look(
        &self,
        unit: &Unit,
        state: &UnitState,
        servers: &Servers,
        patience: Patience,
        is_silent: bool,
    ) -> Serving {
        // A server that is not waited for may have no slot free.
        let limit = if patience == Patience::NONE { Duration::from_secs(15) } else { time_limit(&self.store) };
        let front = |endpoint: &Endpoint| {
            let model = (!is_silent).then(|| endpoint.model(&self.models_in_use(unit)));
            Front {
                address: endpoint.address.clone(),
                answered: model.filter(|model| endpoint.answer(model, limit).is_ok()),
            }
        };
        let is_opaque = servers.fronts.iter().all(|endpoint| !endpoint.is_llama);
        let fronts: Vec<_> = servers.fronts.iter().filter(|front| is_silent || front.is_healthy()).map(front).collect();
        Serving {
            was_up: !fronts.is_empty() || (is_opaque && state.activity == Activity::Running && state.restarts == 0),
            fronts,
        }
    }

    pub(super) fn confirm(&self, unit: &Unit, before: &Serving) -> Result<Confirmation> {
        let restarts = self.state(unit)?.restarts;
        let limit = time_limit(&self.store);
        let began = Instant::now();
        let steady = || -> Result<Result<Servers, ServiceProblem>> {
            let state = self.state(unit)?;
            let is_up = matches!(state.activity, Activity::Running | Activity::Starting) && state.restarts == restarts;
            Ok(if is_up { Ok(self.servers(unit, &state)) } else { Err(ServiceProblem::Ended(state.result)) })
        };
        let healthy = loop {
            let servers = match steady()? {
                Ok(servers) => servers,
                Err(trouble) => return Ok(Confirmation::Failed(trouble)),
            };
            // A launcher may be proving its build, and a server may be loading. Anything else cannot be waited for.
            let may_come = began.elapsed() < STEADY * 2
                || servers.fronts.iter().any(|endpoint| endpoint.is_llama)
                || (servers.run_from(&self.store) && servers.is_starting(&self.store));
            let healthy: Vec<_> = servers.fronts.into_iter().filter(Endpoint::is_healthy).collect();
            let missing =
                before.fronts.iter().find(|front| healthy.iter().all(|endpoint| endpoint.address != front.address));
            if missing.is_none() && !(healthy.is_empty() && may_come) {
                break healthy;
            }
            if began.elapsed() > limit {
                return Ok(Confirmation::Failed(ServiceProblem::Unhealthy(missing.map(|front| front.address.clone()))));
            }
            std::thread::sleep(BETWEEN_LOOKS);
        };
        let outcome = self.ask(unit, healthy, before, limit);
        std::thread::sleep(STEADY);
        let builds = steady()?.map(|servers| servers.builds(&self.store));
        Ok(match builds.map(|builds| builds.into_iter().find(|id| !self.store.is_active_anywhere(id))) {
            Err(trouble) => Confirmation::Failed(trouble),
            Ok(Some(other)) => Confirmation::Doubtful(WhyUnconfirmed::OtherBuild(other)),
            Ok(None) => outcome,
        })
    }

    /// Each front that answered before must do so again, with the same model.
    fn ask(&self, unit: &Unit, healthy: Vec<Endpoint>, before: &Serving, limit: Duration) -> Confirmation {
        let mut outcome = Confirmation::Doubtful(WhyUnconfirmed::NoAddress);
        for endpoint in healthy {
            let earlier = before.fronts.iter().find(|front| front.address == endpoint.address);
            let answered = earlier.and_then(|front| front.answered.clone());
            let model = answered.clone().unwrap_or_else(|| endpoint.model(&self.models_in_use(unit)));
            let was_in_use = self.models_in_use(unit).contains(&model) || endpoint.loaded_models().contains(&model);
            let result = endpoint.answer(&model, limit);
            if !was_in_use {
                // It would otherwise take GPU memory, and pass for a model that the owner uses.
                endpoint.unload(&model);
            }
            match result {
                Ok(()) => outcome = Confirmation::Confirmed(endpoint.url()),
                Err(_) if answered.is_some() => {
                    return Confirmation::Failed(ServiceProblem::NoAnswer(endpoint.address));
                }
                Err(_) if matches!(outcome, Confirmation::Confirmed(_)) => {}
                Err(Refusal::Key) => outcome = Confirmation::Doubtful(WhyUnconfirmed::NoKey),
                Err(Refusal::Timeout) => outcome = Confirmation::Doubtful(WhyUnconfirmed::Timeout(limit.as_secs())),
                Err(Refusal::Loading | Refusal::Other) => outcome = Confirmation::Doubtful(WhyUnconfirmed::NoAnswer),
            }
        }
        outcome
    }

    fn models_in_use(&self, unit: &Unit) -> Vec<String> {
        self.store.services().unwrap_or_default().seen_loaded(unit.as_str(), clock::seconds_now())
    }
}

/// A server that needs longer than this to load or to respond has hung. It is the limit of the slowest trial.
pub fn time_limit(store: &Store) -> Duration {
    let mut workloads: Vec<_> = store.profiles().flat_map(|profile| profile.workloads().unwrap_or_default()).collect();
    workloads.retain(|workload| workload.is_guarded() && workload.failure().is_none());
    let limits = workloads
        .iter()
        .map(|workload| workload.measured().and_then(|run| standing::time_limit(run.seconds)).unwrap_or(USUAL_LIMIT));
    limits.max().unwrap_or(USUAL_LIMIT)
}
