//! Notes how a service serves before it is stopped, and confirms that it does the same afterwards.
//!
//! A service is held only to what it did before, so that its own faults are never blamed on a new build.

use std::time::{Duration, Instant};

use super::{Patience, Servers, ServiceManager};
use crate::clock;
use crate::container::Container;
use crate::domain::evidence::ServiceProblem;
use crate::domain::service::{Front, Serving, WhyUnconfirmed};
use crate::domain::standing;
use crate::error::Result;
use crate::llama::{Endpoint, Refusal};
use crate::store::Store;
use crate::systemd::{Activity, Unit, UnitState};

/// A service must stay up this long after it has answered, or after it has started if it cannot be asked.
const STEADY: Duration = Duration::from_millis(1500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// The time limit of a server that has no baseline to say how long it takes.
const USUAL_LIMIT: Duration = Duration::from_secs(300);

pub enum Confirmation {
    /// The service has answered at this URL.
    Confirmed(String),
    Doubtful(WhyUnconfirmed),
    Failed(ServiceProblem),
}

impl ServiceManager {
    /// Notes how the service serves now. A server that `is_silent` is not sent a request that it would never answer.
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
        let mut fronts = Vec::new();
        for endpoint in &servers.fronts {
            let address = endpoint.address.clone();
            if is_silent {
                fronts.push(Front { address, answered: None });
            } else if endpoint.is_healthy() {
                let model = endpoint.model(&self.models_in_use(unit));
                let answered = endpoint.answer(&model, limit).is_ok().then_some(model);
                fronts.push(Front { address, answered });
            }
        }
        let is_opaque = servers.fronts.iter().all(|endpoint| !endpoint.is_llama);
        Serving {
            was_up: !fronts.is_empty() || (is_opaque && state.activity == Activity::Running && state.restarts == 0),
            fronts,
        }
    }

    pub(super) fn confirm(&self, unit: &Unit, before: &Serving) -> Result<Confirmation> {
        let restarts = self.state(unit)?.restarts;
        let limit = time_limit(&self.store);
        let began = Instant::now();
        let (healthy, before) = loop {
            let state = self.state(unit)?;
            if !has_stayed_up(&state, restarts) {
                return Ok(Confirmation::Failed(ServiceProblem::Ended(state.result)));
            }
            let servers = self.servers(unit, &state);
            let before = if servers.containers.iter().any(Container::has_own_network) {
                before.moved_to(&Vec::from_iter(servers.fronts.iter().map(|front| front.address.clone())))
            } else {
                before.clone()
            };
            // A launcher may be proving its build, and a server may be loading. Anything else cannot be waited for.
            let may_come = began.elapsed() < STEADY * 2
                || servers.fronts.iter().any(|endpoint| endpoint.is_llama)
                || (servers.run_from(&self.store) && servers.is_starting(&self.store));
            let healthy: Vec<_> = servers.fronts.into_iter().filter(Endpoint::is_healthy).collect();
            let missing =
                before.fronts.iter().find(|front| healthy.iter().all(|endpoint| endpoint.address != front.address));
            if missing.is_none() && !(healthy.is_empty() && may_come) {
                break (healthy, before);
            }
            if began.elapsed() > limit {
                return Ok(Confirmation::Failed(ServiceProblem::Unhealthy(missing.map(|front| front.address.clone()))));
            }
            std::thread::sleep(BETWEEN_LOOKS);
        };
        let outcome = self.ask(unit, healthy, &before, limit);
        std::thread::sleep(STEADY);
        let state = self.state(unit)?;
        if !has_stayed_up(&state, restarts) {
            return Ok(Confirmation::Failed(ServiceProblem::Ended(state.result)));
        }
        let builds = self.servers(unit, &state).builds(&self.store);
        match builds.into_iter().find(|id| !self.store.is_active_anywhere(id)) {
            Some(other) => Ok(Confirmation::Doubtful(WhyUnconfirmed::OtherBuild(other))),
            None => Ok(outcome),
        }
    }

    /// Sends a request to each address. One that answered before must do so again, with the same model.
    fn ask(&self, unit: &Unit, healthy: Vec<Endpoint>, before: &Serving, limit: Duration) -> Confirmation {
        let mut outcome = Confirmation::Doubtful(WhyUnconfirmed::NoAddress);
        for endpoint in healthy {
            let earlier = before.fronts.iter().find(|front| front.address == endpoint.address);
            let answered = earlier.and_then(|front| front.answered.clone());
            let model = answered.clone().unwrap_or_else(|| endpoint.model(&self.models_in_use(unit)));
            let was_in_use = self.models_in_use(unit).contains(&model) || endpoint.loaded_models().contains(&model);
            let result = endpoint.answer(&model, limit);
            if !was_in_use {
                // The model would otherwise take GPU memory, and pass for one that the owner uses.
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

/// Returns the time after which a server that has not loaded or responded has hung. It is that of the slowest workload.
pub fn time_limit(store: &Store) -> Duration {
    let mut workloads: Vec<_> = store.profiles().flat_map(|profile| profile.workloads().unwrap_or_default()).collect();
    workloads.retain(|workload| workload.is_guarded() && workload.failure().is_none());
    let limits = workloads
        .iter()
        .map(|workload| workload.measured().and_then(|run| standing::time_limit(run.seconds)).unwrap_or(USUAL_LIMIT));
    limits.max().unwrap_or(USUAL_LIMIT)
}

fn has_stayed_up(state: &UnitState, earlier_restarts: u32) -> bool {
    matches!(state.activity, Activity::Running | Activity::Starting) && state.restarts == earlier_restarts
}
