//! Sees how a service serves before it is stopped, and that it does the same afterwards.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Patience;
use crate::domain::evidence::Trouble;
use crate::domain::service::{Doubt, Front, Serving};
use crate::domain::standing;
use crate::error::Result;
use crate::llama::Endpoint;
use crate::process::running::Running;
use crate::store::Store;
use crate::systemd::{Activity, Unit, UnitState};

/// How long it must stay up after it has answered, or where it cannot be asked.
const STEADY: Duration = Duration::from_millis(1500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// For a server that has no baseline to say how long it takes.
const USUAL_LIMIT: Duration = Duration::from_secs(300);

pub enum Outcome {
    /// With the address at which it answered.
    Confirmed(String),
    Doubtful(Doubt),
    Failed(Trouble),
}

/// Only what it does now is demanded of it later, so that its own faults are never a new build's.
pub fn look(state: &UnitState, patience: Patience) -> Serving {
    // A server that is not waited for may have no slot free.
    let limit = if patience == Patience::None { Duration::from_secs(15) } else { USUAL_LIMIT };
    let front = |endpoint: Endpoint| {
        let answered = Some(endpoint.model()).filter(|model| endpoint.answers(model, limit));
        Front { address: endpoint.address, answered }
    };
    let all = fronts(state);
    let is_opaque = all.iter().all(|endpoint| !endpoint.is_llama);
    let fronts: Vec<_> = all.into_iter().filter(Endpoint::is_healthy).map(front).collect();
    Serving {
        was_up: !fronts.is_empty() || (is_opaque && state.activity == Activity::Running && state.restarts == 0),
        fronts,
    }
}

pub fn confirm(store: &Store, unit: &Unit, before: &Serving) -> Result<Outcome> {
    let (restarts, began, limit) = (unit.state()?.restarts, Instant::now(), limit(store));
    let steady = || {
        let state = unit.state()?;
        let is_up = matches!(state.activity, Activity::Running | Activity::Starting) && state.restarts == restarts;
        Ok::<_, crate::error::Error>(if is_up { Ok(state) } else { Err(Trouble::Ended(state.result)) })
    };
    let healthy = loop {
        let state = match steady()? {
            Ok(state) => state,
            Err(trouble) => return Ok(Outcome::Failed(trouble)),
        };
        let (healthy, unwell): (Vec<_>, Vec<_>) = fronts(&state).into_iter().partition(Endpoint::is_healthy);
        let missing =
            before.fronts.iter().find(|front| healthy.iter().all(|endpoint| endpoint.address != front.address));
        // A launcher may be proving its build, and a server may be loading. Anything else cannot be waited for.
        let is_coming = || {
            let is_ours = |process: &Running| process.program.starts_with(store.home());
            healthy.is_empty()
                && (began.elapsed() < STEADY * 2
                    || unwell.iter().any(|endpoint| endpoint.is_llama)
                    || Running::all_in(&state.control_group).iter().any(is_ours))
        };
        if missing.is_none() && (!before.fronts.is_empty() || !is_coming()) {
            break healthy;
        }
        if began.elapsed() > limit {
            return Ok(Outcome::Failed(Trouble::Unhealthy(missing.map(|front| front.address.clone()))));
        }
        std::thread::sleep(BETWEEN_LOOKS);
    };
    let mut outcome = Outcome::Doubtful(if healthy.is_empty() { Doubt::NoAddress } else { Doubt::NoAnswer });
    for endpoint in healthy {
        let model = before
            .fronts
            .iter()
            .find(|front| front.address == endpoint.address)
            .and_then(|front| front.answered.clone());
        if endpoint.answers(&model.clone().unwrap_or_else(|| endpoint.model()), limit) {
            outcome = Outcome::Confirmed(endpoint.url());
        } else if model.is_some() {
            outcome = Outcome::Failed(Trouble::NoAnswer(endpoint.address));
            break;
        }
    }
    std::thread::sleep(STEADY);
    Ok(match steady()?.map(|state| builds_in(store, &state).into_iter().find(|id| !store.is_active_anywhere(id))) {
        Err(trouble) => Outcome::Failed(trouble),
        Ok(Some(other)) => Outcome::Doubtful(Doubt::OtherBuild(other)),
        Ok(None) => outcome,
    })
}

/// The ids of the store's builds that a unit's processes run.
pub fn builds_in(store: &Store, state: &UnitState) -> Vec<String> {
    let mut ids: Vec<_> =
        Running::all_in(&state.control_group).iter().filter_map(|one| store.build_of(&one.program)).collect();
    ids.dedup();
    ids
}

/// Finds an address beyond loopback at which the unit serves anyone who asks.
pub fn open_address(state: &UnitState) -> Option<SocketAddr> {
    fronts(state).iter().find_map(|endpoint| endpoint.network_address().filter(|_| endpoint.needs_no_key()))
}

/// Where clients reach it. The servers that a router or llama-swap starts come and go.
fn fronts(state: &UnitState) -> Vec<Endpoint> {
    let (mut fronts, mut behind) = (Vec::new(), Vec::new());
    for process in Running::all_in(&state.control_group) {
        let is_behind = process.parent().is_some_and(|parent| behind.contains(&parent));
        let own = if is_behind { Vec::new() } else { Endpoint::all_of(&process) };
        behind.extend((is_behind || !own.is_empty()).then(|| process.pid()));
        fronts.extend(own);
    }
    fronts
}

/// As for a trial: five times the slowest baseline, and half a minute.
fn limit(store: &Store) -> Duration {
    let workloads = store.profiles().flat_map(|profile| profile.workloads().unwrap_or_default());
    let limits = workloads
        .map(|workload| workload.measured().and_then(|run| standing::time_limit(run.seconds)).unwrap_or(USUAL_LIMIT));
    limits.max().unwrap_or(USUAL_LIMIT)
}
