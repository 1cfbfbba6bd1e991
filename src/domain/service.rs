//! The owner's services, and the switches that are pending or on probation. These types are stored as they are.
//!
//! A switch is pending until every service has been confirmed on the new build. It is then on probation for two days.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::evidence::ServiceProblem;
use crate::clock::DAY;
use crate::container::Compose;
use crate::label::Label;
use crate::llama::Line;
use crate::process::running::Address;
use crate::systemd::Unit;

const PROBATION: u64 = 2 * DAY;
/// A build on probation is given up at this many crashes.
pub const LAST_CRASH: usize = 3;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Services {
    pub remembered: Vec<Service>,
    /// The time at which the timer was turned on.
    pub timer_since: Option<u64>,
    /// The longest time between two of its runs, in seconds. `None` stands for a day.
    pub timer_period: Option<u64>,
    /// The time until which the timer only repairs, and looks for nothing newer.
    pub rest_until: u64,
    /// How each unit served before it was stopped. An entry goes once the unit is seen to be back.
    pub before: BTreeMap<Unit, Serving>,
    /// The latest switch of each profile that has services.
    pub switches: Vec<Switch>,
    /// For each profile, the last build that served a full day or was active when a service was added.
    #[serde(default)]
    pub fallbacks: BTreeMap<Label, String>,
    /// When each model of a router or of llama-swap was last seen loaded, by unit and by the model's id.
    #[serde(default)]
    pub loaded: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub unit: Unit,
    /// The service's profile. It is `None` for a unit that is only named by `--service` or `config.toml`.
    pub profile: Option<Label>,
    /// The workload that was added with it, if gfxup wrote its file.
    pub own_workload: Option<Label>,
    /// The file that holds the key with which gfxup asks an adopted unit.
    pub key_file: Option<PathBuf>,
    /// The compose project, if compose manages the service in place of systemd.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compose: Option<Compose>,
}

/// The state of a running unit, as its clients see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Loading,
    /// None of its processes listens anywhere.
    Closed,
    Hung,
    Unknown,
}

/// A llama.cpp that a unit runs in place of gfxup's build.
#[derive(Clone)]
pub enum OtherProgram {
    OnHost {
        path: PathBuf,
        /// The launcher that the unit should run.
        launcher: PathBuf,
        line: Box<Line>,
    },
    Image {
        image: String,
        /// The tag that the container should name.
        tag: String,
    },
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
    /// The previous build, or `None` if there is no working build to go back to.
    pub from: Option<String>,
    pub to: String,
    pub units: Vec<Unit>,
    pub time: u64,
    /// Whether the services have been seen to work on the new build.
    pub is_confirmed: bool,
    /// Whether the build is watched. A kept build that the owner chose by name is not.
    pub has_probation: bool,
    /// The problem that the watcher has found, until a run has dealt with it.
    pub trouble: Option<(Unit, ServiceProblem)>,
    /// The builds that failed in service and were left for this one, from the newest.
    #[serde(default)]
    pub abandoned: Vec<String>,
}

/// The reason why a service that seems to run could not be confirmed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhyUnconfirmed {
    NoAddress,
    NoAnswer,
    NoKey,
    /// No answer came in this many seconds.
    Timeout(u64),
    /// The service runs this build, which is not active in any profile.
    OtherBuild(String),
    DownBefore(ServiceProblem),
}

impl Services {
    pub fn service(&self, unit: &Unit) -> Option<&Service> {
        self.remembered.iter().find(|service| service.unit == *unit)
    }

    /// Notes a new switch. The build that it leaves becomes the fallback if it has served a full day.
    pub fn begin(&mut self, mut switch: Switch) {
        let earlier = self.switches.iter().find(|earlier| earlier.profile == switch.profile);
        match (earlier, switch.from.clone()) {
            // A build that no service has run yet is no use to go back to.
            (Some(earlier), from) if !earlier.is_confirmed => {
                switch.from = earlier.from.clone().filter(|before| *before != switch.to).or(from);
            }
            (Some(earlier), _) if switch.time < earlier.time + DAY => {}
            (_, Some(from)) if !switch.units.is_empty() => {
                self.fallbacks.insert(switch.profile.clone(), from);
            }
            _ => {}
        }
        self.put(switch);
    }

    /// Makes `switch` its profile's latest one.
    pub fn put(&mut self, switch: Switch) {
        self.switches.retain(|known| known.profile != switch.profile);
        if !switch.units.is_empty() {
            self.switches.push(switch);
        }
    }

    /// Returns the builds to try, in order, if the new build of `switch` fails.
    pub fn ways_back(&self, switch: &Switch) -> Vec<String> {
        let mut ids: Vec<_> = switch.from.iter().chain(self.fallbacks.get(&switch.profile)).cloned().collect();
        ids.retain(|id| *id != switch.to && !switch.abandoned.contains(id));
        ids.dedup();
        ids
    }

    /// Returns the builds that a profile must keep while its latest switch is pending or under two days old.
    pub fn needed_builds(&self, profile: &Label, now: u64) -> Vec<String> {
        let Some(switch) = self.switches.iter().find(|switch| switch.profile == *profile) else { return Vec::new() };
        if switch.is_confirmed && now >= switch.time + PROBATION {
            return Vec::new();
        }
        let mut needed = self.ways_back(switch);
        needed.extend(switch.abandoned.first().cloned());
        needed
    }

    /// Returns the models that `unit` was seen to have loaded in the last 30 days, with the latest first.
    pub fn seen_loaded(&self, unit: &str, now: u64) -> Vec<String> {
        let mut models: Vec<_> = self.loaded.get(unit).into_iter().flatten().collect();
        models.retain(|(_, seen)| now <= **seen + 30 * DAY);
        models.sort_by_key(|(_, seen)| std::cmp::Reverse(**seen));
        models.into_iter().map(|(id, _)| id.clone()).collect()
    }
}

impl Serving {
    /// Follows the fronts of a container to the addresses that it has `now`. A container that is made again can get
    /// another IP address, or another port if its engine picks the published one.
    #[must_use]
    pub fn moved_to(&self, now: &[Address]) -> Self {
        let mut moved = self.clone();
        let mut new: Vec<_> =
            now.iter().filter(|address| self.fronts.iter().all(|front| front.address != **address)).collect();
        for front in moved.fronts.iter_mut().filter(|front| !now.contains(&front.address)) {
            if let Some(index) = new.iter().position(|address| differs_in_one_part(&front.address, address)) {
                front.address = new.remove(index).clone();
            }
        }
        moved
    }
}

fn differs_in_one_part(old: &Address, new: &Address) -> bool {
    matches!((old, new), (Address::Tcp(old), Address::Tcp(new)) if old.ip() == new.ip() || old.port() == new.port())
}

impl Service {
    /// Makes the service for a unit that is only named by `--service` or `config.toml`.
    pub fn named(unit: Unit) -> Self {
        Self { unit, profile: None, own_workload: None, key_file: None, compose: None }
    }
}

impl Switch {
    /// Makes a pending switch with no way back and no probation.
    pub fn new(profile: Label, to: String, units: Vec<Unit>, time: u64) -> Self {
        Self {
            profile,
            from: None,
            to,
            units,
            time,
            is_confirmed: false,
            has_probation: false,
            trouble: None,
            abandoned: Vec::new(),
        }
    }

    /// Returns the problem for which the build is to be given up. `down` are the services that have just failed to come
    /// back.
    pub fn failure(&self, down: &[(Unit, ServiceProblem)]) -> Option<(Unit, ServiceProblem)> {
        let unconfirmed = down.iter().find(|(unit, _)| !self.is_confirmed && self.units.contains(unit));
        self.trouble.as_ref().or(unconfirmed).cloned()
    }

    /// Returns the switch to an earlier build. That build is on probation in turn, since it has yet to show that it
    /// does better.
    #[must_use]
    pub fn back_to(self, earlier: String, now: u64) -> Self {
        Self {
            has_probation: self.has_probation,
            abandoned: [self.abandoned, vec![self.to]].concat(),
            ..Self::new(self.profile, earlier, self.units, now)
        }
    }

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

    /// Makes a switch that is confirmed, `hours` after the first.
    fn switch(services: &mut Services, from: &str, to: &str, hours: u64) -> Switch {
        let new = Switch::new(Label::made_from("default"), to.into(), vec![Unit::own("chat.service")], hours * 3600);
        services.begin(Switch { from: Some(from.into()), ..new });
        services.switches[0].is_confirmed = true;
        services.switches[0].clone()
    }

    #[test]
    fn going_back_tries_the_previous_build_and_then_the_last_that_served_a_day() {
        let mut services = Services::default();
        switch(&mut services, "a", "b", 0);
        switch(&mut services, "b", "c", 25);
        switch(&mut services, "c", "d", 26);
        let last = switch(&mut services, "d", "e", 27);
        assert_eq!(services.ways_back(&last), ["d", "b"]);
        assert_eq!(services.needed_builds(&last.profile, 28 * 3600), ["d", "b"]);
        assert!(services.needed_builds(&last.profile, 76 * 3600).is_empty());
        let back = last.back_to("d".into(), 0);
        assert_eq!(services.ways_back(&back), ["b"]);
        assert!(services.ways_back(&back.back_to("b".into(), 0)).is_empty());
    }

    #[test]
    fn a_container_may_come_back_with_another_ip_address_or_another_port_but_not_both() {
        let tcp = |address: &str| Address::Tcp(address.parse().unwrap());
        let before = Serving { was_up: true, fronts: vec![Front { address: tcp("10.0.0.2:80"), answered: None }] };
        for (now, expected) in
            [("10.0.0.3:80", "10.0.0.3:80"), ("10.0.0.2:81", "10.0.0.2:81"), ("10.0.0.3:81", "10.0.0.2:80")]
        {
            assert_eq!(before.moved_to(&[tcp(now)]).fronts[0].address, tcp(expected));
        }
    }

    #[test]
    fn each_ten_minutes_of_trials_skip_a_night() {
        assert_eq!([599.0, 600.0, 1900.0, 90_000.0].map(|seconds| rest_until(0, seconds) / DAY), [0, 1, 3, 7]);
    }
}
