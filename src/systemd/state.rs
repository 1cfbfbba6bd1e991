//! What `systemctl show` says of a unit.

use std::collections::BTreeMap;

use super::Unit;

pub const PROPERTIES: &str = "LoadState,ActiveState,SubState,ControlGroup,NRestarts,Result,ExecMainStatus,User,Group,\
SupplementaryGroups,TriggeredBy,RequiredBy,BoundBy,ConsistsOf,Transient,UpheldBy,InvocationID,\
ActiveExitTimestampMonotonic,ExecMainStartTimestampMonotonic,ExecMainExitTimestampMonotonic";

#[derive(Clone, Debug, Default)]
pub struct UnitState {
    pub activity: Activity,
    /// Empty while nothing of it runs.
    pub control_group: String,
    pub restarts: u32,
    /// How it last ended, in systemd's words.
    pub result: String,
    pub user: Option<String>,
    pub groups: Vec<String>,
    /// The sockets, paths and timers that can start it.
    pub triggers: Vec<Unit>,
    /// The units that a stop takes down with it, and that a start does not bring back.
    pub dependents: Vec<Unit>,
    /// It is gone once it is stopped.
    pub is_transient: bool,
    /// Whether another unit has systemd start it again as soon as it stops.
    pub is_upheld: bool,
    /// Stands for its latest start.
    pub invocation: String,
    /// Whether its latest start ended because someone stopped it.
    pub was_told_to_stop: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Running,
    Starting,
    /// It has ended, and systemd will start it again.
    Restarting,
    Stopping,
    #[default]
    Stopped,
    /// It has ended badly, and systemd has given up on it.
    Failed,
}

impl UnitState {
    /// `None` if the manager has no such unit.
    pub fn parse(shown: &str) -> Option<Self> {
        let properties: BTreeMap<_, _> = shown.lines().filter_map(|line| line.split_once('=')).collect();
        let get = |name: &str| properties.get(name).copied().unwrap_or_default();
        let words =
            |names: &[&'static str]| names.iter().flat_map(|name| get(name).split_whitespace()).collect::<Vec<_>>();
        let units = |names| words(names).into_iter().filter_map(|name| name.parse().ok()).collect();
        let moment = |name: &str| get(&format!("{name}TimestampMonotonic")).parse().unwrap_or(0u64);
        // A unit that is told to stop is no longer active before its process has ended. In a crash it is the reverse.
        let left = moment("ActiveExit");
        let was_told_to_stop =
            (1..left).contains(&moment("ExecMainStart")) && !(1..=left).contains(&moment("ExecMainExit"));
        let activity = match (get("ActiveState"), get("SubState")) {
            (_, state) if state.contains("auto-restart") => Activity::Restarting,
            ("active" | "reloading" | "refreshing", _) => Activity::Running,
            ("activating", _) => Activity::Starting,
            ("deactivating", _) => Activity::Stopping,
            ("failed", _) if !was_told_to_stop => Activity::Failed,
            _ => Activity::Stopped,
        };
        (!["", "not-found"].contains(&get("LoadState"))).then(|| Self {
            activity,
            control_group: get("ControlGroup").into(),
            restarts: get("NRestarts").parse().unwrap_or(0),
            result: format!("{}, status {}", get("Result"), get("ExecMainStatus")),
            user: words(&["User"]).pop().map(String::from),
            groups: words(&["Group", "SupplementaryGroups"]).into_iter().map(String::from).collect(),
            triggers: units(&["TriggeredBy"]),
            dependents: units(&["RequiredBy", "BoundBy", "ConsistsOf"]),
            is_transient: get("Transient") == "yes",
            is_upheld: !get("UpheldBy").is_empty(),
            invocation: get("InvocationID").into(),
            was_told_to_stop,
        })
    }

    /// Whether it is between two starts, and the earlier one ended without an error.
    pub fn has_ended_cleanly(&self) -> bool {
        !matches!(self.activity, Activity::Running | Activity::Starting) && self.result.starts_with("success")
    }

    /// Whether it is running, or is about to.
    pub fn is_alive(&self) -> bool {
        matches!(self.activity, Activity::Running | Activity::Starting | Activity::Restarting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_that_ran_out_of_time_is_a_stop_and_a_crash_is_a_failure() {
        let activity = |(left, ended): (u64, u64)| {
            let shown = format!(
                "LoadState=loaded\nActiveState=failed\nExecMainStartTimestampMonotonic=1\n\
                 ActiveExitTimestampMonotonic={left}\nExecMainExitTimestampMonotonic={ended}"
            );
            UnitState::parse(&shown).unwrap().activity
        };
        assert_eq!([(5, 95), (5, 0), (6, 5)].map(activity), [Activity::Stopped, Activity::Stopped, Activity::Failed]);
    }

    #[test]
    fn a_unit_between_two_crashes_is_alive_and_an_unknown_one_is_none() {
        let looping = UnitState::parse(
            "LoadState=loaded\nActiveState=activating\nSubState=auto-restart\nBoundBy=a.service b.socket",
        );
        assert!(looping.is_some_and(|state| state.is_alive() && state.dependents.len() == 2));
        assert!(UnitState::parse("LoadState=not-found\nActiveState=inactive").is_none());
    }
}
