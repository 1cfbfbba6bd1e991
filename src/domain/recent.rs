//! Finds the changes of the last week in the history: a new kernel, new firmware or a new release.

use itertools::Itertools;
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

/// `runs` start with the newest, and `now` is in seconds since 1970.
pub fn changes(runs: impl Iterator<Item = Run>, profile: &Label, today: &Versions, now: u64) -> Vec<Change> {
    // The first run that is too old is kept, since it shows what was there before the week began.
    let runs: Vec<_> = runs.take_while_inclusive(|run| run.time + RECENT >= now).collect();
    let kernel = change_of(Part::Kernel, today.kernel.as_ref(), runs.iter().filter_map(|run| run.host.kernel.as_ref()));
    let firmware =
        change_of(Part::Firmware, today.firmware.as_ref(), runs.iter().filter_map(|run| run.host.firmware.as_ref()));
    let own: Vec<_> = runs.iter().filter(|run| run.profile == *profile && run.time + RECENT >= now).collect();
    [kernel, firmware, change_of_release(&own)].into_iter().flatten().collect()
}

fn change_of<'a>(part: Part, now: Option<&String>, mut earlier: impl Iterator<Item = &'a String>) -> Option<Change> {
    let to = now?;
    let from = earlier.find(|version| *version != to)?;
    Some(Change { part, from: from.clone(), to: to.clone() })
}

fn change_of_release(runs: &[&Run]) -> Option<Change> {
    let active = runs.first()?.build.as_ref()?;
    runs.iter().flat_map(|run| &run.events).find_map(|event| match event {
        Event::Switched { from: Some(from), to } if from != to && to == active => {
            Some(Change { part: Part::Release, from: from.clone(), to: to.clone() })
        }
        _ => None,
    })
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
