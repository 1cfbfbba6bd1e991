//! What the history shows to have just changed.

use serde::Serialize;

use super::event::Event;
use super::run::Run;
use crate::clock::DAY;
use crate::host::Versions;
use crate::label::Label;
use crate::manifests::failures::Part;

const RECENT: u64 = 7 * DAY;

#[derive(Debug, PartialEq, Serialize)]
pub struct Change {
    pub part: Part,
    pub from: String,
    pub to: String,
}

/// `runs` go from the newest, and `now` is in seconds since 1970.
pub fn changes(runs: impl Iterator<Item = Run>, profile: &Label, today: &Versions, now: u64) -> Vec<Change> {
    // The first run that is too old still tells what was there before the week began.
    let mut is_over = false;
    let runs: Vec<_> = runs.take_while(|run| !std::mem::replace(&mut is_over, run.time + RECENT < now)).collect();
    let of_host = |part, version: fn(&Versions) -> Option<&String>| {
        let to = version(today)?;
        let from = runs.iter().filter_map(|run| version(&run.host)).find(|earlier| *earlier != to)?;
        Some(Change { part, from: from.clone(), to: to.clone() })
    };
    let own = || runs.iter().filter(|run| run.profile == *profile && run.time + RECENT >= now);
    let active = own().next().and_then(|run| run.build.as_ref());
    let release = own().flat_map(|run| &run.events).find_map(|event| match event {
        Event::Switched { from: Some(from), to } if from != to && Some(to) == active => {
            Some(Change { part: Part::Release, from: from.clone(), to: to.clone() })
        }
        _ => None,
    });
    let kernel = of_host(Part::Kernel, |host| host.kernel.as_ref());
    let firmware = of_host(Part::Firmware, |host| host.firmware.as_ref());
    [kernel, firmware, release].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::run::Command;

    fn host(kernel: &str) -> Versions {
        Versions { kernel: Some(kernel.into()), firmware: None }
    }

    /// The kernel that is named as the earlier one on day 100, after runs on these days with these kernels.
    fn earlier(runs: &[(u64, &str)]) -> Option<String> {
        let profile = Label::made_from("default");
        let run = |(day, kernel): &(u64, &str)| Run {
            host: host(kernel),
            ..Run::new(day * DAY, Command::Update, profile.clone())
        };
        changes(runs.iter().map(run), &profile, &host("new"), 100 * DAY).pop().map(|change| change.from)
    }

    #[test]
    fn a_kernel_is_new_until_a_run_has_seen_it_a_week_ago() {
        assert_eq!(earlier(&[(99, "new"), (98, "old")]), Some("old".into()));
        assert_eq!(earlier(&[(20, "old")]), Some("old".into()));
        assert_eq!(earlier(&[(99, "new"), (90, "new"), (89, "old")]), None);
    }
}
