//! The owner's services, and the switches that have yet to prove themselves in them. These types are stored as they are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::build::DAY;
use super::evidence::Trouble;
use crate::label::Label;
use crate::process::running::Address;
use crate::systemd::Unit;

const PROBATION: u64 = 2 * DAY;
/// The crash that ends a probation.
pub const LAST_CRASH: usize = 3;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Services {
    pub remembered: Vec<Service>,
    /// When the timer was turned on.
    pub timer_since: Option<u64>,
    /// Until then the timer only repairs.
    pub rest_until: u64,
    /// How each unit served before it was stopped. An entry goes once the unit is seen to be back.
    pub before: BTreeMap<Unit, Serving>,
    pub switches: Vec<Switch>,
    /// When each model of a router or of llama-swap was last seen loaded, by unit and by the model's id.
    #[serde(default)]
    pub loaded: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub unit: Unit,
    /// `None` for one that is only named by `--service` or `config.toml`.
    pub profile: Option<Label>,
    /// The workload that was added with it, if gfxup wrote its file.
    pub own_workload: Option<Label>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Serving {
    pub was_up: bool,
    pub fronts: Vec<Front>,
}

/// An address at which clients found it healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Front {
    pub address: Address,
    /// The model with which it answered a request, if it did.
    pub answered: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub profile: Label,
    /// `None` if there is no working build to go back to.
    pub from: Option<String>,
    pub to: String,
    pub units: Vec<Unit>,
    pub time: u64,
    /// It is pending until then.
    pub is_confirmed: bool,
    /// The owner's own choice of a kept build is not second-guessed later.
    pub has_probation: bool,
}

/// Why a service that seems to run could not be confirmed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    NoAddress,
    NoAnswer,
    /// It runs this build, which is no profile's active one.
    OtherBuild(String),
    DownBefore(Trouble),
}

impl Services {
    /// The models that `unit` was seen to have loaded in the last 30 days, from the latest.
    pub fn seen_loaded(&self, unit: &str, now: u64) -> Vec<String> {
        let mut models: Vec<_> = self.loaded.get(unit).into_iter().flatten().collect();
        models.retain(|(_, seen)| now <= **seen + 30 * DAY);
        models.sort_by_key(|(_, seen)| std::cmp::Reverse(**seen));
        models.into_iter().map(|(id, _)| id.clone()).collect()
    }
}

impl Service {
    /// A unit that is only named by `--service` or `config.toml`.
    pub fn named(unit: Unit) -> Self {
        Self { unit, profile: None, own_workload: None }
    }
}

impl Switch {
    pub fn is_on_probation(&self, now: u64) -> bool {
        self.has_probation && now < self.time + PROBATION
    }
}

/// After long trials the timer skips a night for each ten minutes of them, up to a week.
pub fn rest_until(now: u64, downtime_seconds: f64) -> u64 {
    match ((downtime_seconds / 600.0) as u64).min(7) {
        0 => 0,
        // The timer does not fire at the same second each night.
        nights => now + nights * DAY + DAY / 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ten_minutes_of_trials_skip_a_night() {
        assert_eq!([599.0, 600.0, 1900.0, 90_000.0].map(|seconds| rest_until(0, seconds) / DAY), [0, 1, 3, 7]);
    }
}
