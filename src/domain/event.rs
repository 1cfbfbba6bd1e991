//! The events of a run. The progress lines, the JSON and the history are all made from these.

use serde::{Deserialize, Serialize};

use super::candidate::Rejection;
use super::evidence::{Evidence, Objection};
use super::service::WhyUnconfirmed;
use crate::label::Label;
use crate::progress::Progress;
use crate::systemd::Unit;

/// Shows events to the user, and puts objections into words.
pub trait Reporter: Progress {
    fn tell(&self, event: &Event);
    fn describe(&self, objection: &Objection) -> String;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    NotTaken {
        rejection: Rejection,
        how: NotTaken,
        was_found_earlier: bool,
    },
    Repair(Repair),
    /// The active build, its libraries or how far it is proven are no longer what they were.
    Switched {
        from: Option<String>,
        to: String,
    },
    /// The store changed in a way that no other event tells.
    Changed,
    /// The running server leaves no room to prove the active build again.
    NoRoomToProve,
    LostFeatures {
        names: Vec<String>,
    },
    /// `seconds_left` is known once every workload that is left has a baseline.
    Trying {
        workload: Label,
        place: usize,
        count: usize,
        seconds_left: Option<u64>,
    },
    /// The plan of `tune`, with the number of seconds that it may take.
    Tuning {
        workload: Label,
        builds: usize,
        settings: usize,
        download_bytes: u64,
        seconds: u64,
        stops_services: bool,
    },
    /// The result of one pair of runs has to be confirmed by another pair.
    TryingAgain(Objection),
    AskingCpu {
        workload: Label,
    },
    /// The owner's check has failed, and these are the last lines that it printed.
    CheckPrinted {
        workload: Label,
        lines: Vec<String>,
    },
    Passed {
        workload: Label,
        evidence: Vec<Evidence>,
    },
    BaselineTaken {
        workload: Label,
    },
    /// After a change of the host, the active build has less context or offload.
    BaselineLowered(Objection),
    /// The reference's own CPU showed that the reference was wrong.
    BaselineCorrected {
        workload: Label,
    },
    /// A line that no client counts on will listen elsewhere.
    DefaultMoved(Objection),
    /// The build passes, but takes much longer to load or much more GPU memory.
    Costlier(Objection),
    /// The launcher goes on starting this model on its old build.
    LeftBehind(Objection),
    /// A router's model was not tried, since it is not in use and the services had been down for long.
    LeftOut {
        workload: Label,
    },
    Waived(Objection),
    Untried(Objection),
    Failing(Objection),
    AwaitingIdle {
        unit: Unit,
        seconds: u64,
    },
    Stopping {
        unit: Unit,
    },
    Starting {
        unit: Unit,
    },
    Confirmed {
        unit: Unit,
        url: String,
    },
    Unconfirmed {
        unit: Unit,
        doubt: WhyUnconfirmed,
    },
    /// The build `from` failed in service, and `to` is active again.
    SwitchUndone {
        from: String,
        to: String,
        why: Objection,
    },
    /// The earlier builds failed in service too, so this one is active again and nothing is held back.
    NotToBlame {
        build: String,
    },
    /// After long trials, the timer looks for nothing newer until then.
    Resting {
        until: u64,
    },
}

impl Event {
    /// Returns whether the event belongs in the history. Those that only show progress do not.
    pub fn is_worth_keeping(&self) -> bool {
        use Event::*;
        !matches!(
            self,
            Trying { .. }
                | TryingAgain(_)
                | AskingCpu { .. }
                | CheckPrinted { .. }
                | AwaitingIdle { .. }
                | Stopping { .. }
                | Starting { .. }
                | Changed
                | NotTaken { was_found_earlier: true, .. }
        )
    }

    /// Returns whether the event changed the installation.
    pub fn is_change(&self) -> bool {
        use Repair::{LaunchersRestored, LinkRestored, ReceiptRestored};
        matches!(
            self,
            Self::Switched { .. }
                | Self::Changed
                | Self::Repair(LinkRestored | ReceiptRestored { .. } | LaunchersRestored { .. })
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotTaken {
    /// The build does not work here.
    Rejected,
    /// The build works, but would cost the user something.
    #[default]
    Held,
    /// Another build was better.
    PassedOver,
}

/// A fault that was found in the installation, or a repair that was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "repair", rename_all = "kebab-case")]
pub enum Repair {
    NoActiveBuild { detail: String },
    Broken { detail: String },
    Damaged { detail: String },
    ReceiptRestored { build: String },
    LinkRestored,
    LaunchersRestored { tools: Vec<String> },
    RuntimeRestored { version: String },
    Reordered { from: String, to: String },
    Replaced { build: String },
}
