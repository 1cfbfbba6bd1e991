//! `status` and `history`, in words.

use super::{Page, ago, builds, events, evidence, json, word, workloads};
use crate::domain::concern::{Concern, ProfileStatus, ServiceStatus, Status};
use crate::domain::run::{Hold, Run};
use crate::error::Hint;
use crate::label::Label;
use crate::text;

pub fn status(page: &mut Page, status: &Status, concerns: &[Concern]) {
    page.heading(if concerns.is_empty() { "all is well" } else { "something needs you" });
    page.table(concerns.iter().map(|one| vec![one.cause().to_string(), concern(one).0]));
    for one in &status.profiles {
        page.heading(format!("profile {}", one.name));
        profile(page, one);
    }
    page.heading("services").table(status.services.iter().map(service));
    page.line(match (status.timer_since, status.services.is_empty()) {
        (Some(_), _) => "  the nightly update is on",
        (None, false) => "  gfxup runs no nightly update",
        (None, true) => "  none; `gfxup service add` sets one up, with a nightly update",
    });
}

/// What is wrong, and what to do about it.
pub fn concern(concern: &Concern) -> (String, Hint) {
    let of = |profile: &Label| {
        if profile.as_str() == "default" { String::new() } else { format!(" of the profile {profile}") }
    };
    let update = || Hint::from("run `gfxup update` to see why, and what would mend it");
    match concern {
        Concern::Unknown(error) => (error.message.clone(), error.hints.first().cloned().unwrap_or(Hint::CheckHost)),
        Concern::BuildFails(profile, failure) => (format!("the active build{} fails: {}", of(profile), failure.detail), Hint::Repair),
        Concern::RunFailed(profile, error) => (format!("the last run{} failed: {}", of(profile), error.message), update()),
        Concern::ServiceDown(unit, activity) => (format!("{unit} is not serving ({})", word(activity)), unit.hint()),
        Concern::Unguarded(unit) => (
            format!("{unit} has no workload, so no update is tried on what it serves"),
            "have it start `llama-server` through gfxup's launcher, or run `gfxup workload add NAME -- ARGS`".into(),
        ),
        Concern::WorkloadFails(why) => (format!("a workload fails, and guards nothing: {}", evidence::objection(why)), Hint::ChangeWorkload),
        Concern::Behind(profile, since) => (format!("the build{} fell behind {}, and no update has gone in since", of(profile), ago(*since)), update()),
        Concern::NoRun(since) => (
            format!("the timer is on, but the last update ran {}", ago(*since)),
            "`systemctl list-timers` shows the timer; a user's timer runs only with a login or `loginctl enable-linger`".into(),
        ),
    }
}

pub fn holds(page: &mut Page, held: &[Hold]) {
    page.table(held.iter().rev().map(|hold| vec!["held back".into(), self::hold(hold)]));
}

pub fn history(page: &mut Page, runs: &[Run]) {
    for run in runs {
        page.heading(format!("{}  {}", json::time(run.time), summary(run)));
        page.table(details(run).map(|line| vec![line]));
    }
    if runs.is_empty() {
        page.line("no run has been recorded");
    }
}

/// In Markdown, for a bug report.
pub fn history_for_report(runs: &[Run], redact: impl Fn(&str) -> String) -> String {
    let lines = runs.iter().flat_map(|run| {
        let inner = details(run).map(|line| format!("  - {}", text::excerpt(&redact(&line))));
        [format!("- {} {}", json::time(run.time), redact(&summary(run)))].into_iter().chain(inner)
    });
    if runs.is_empty() { String::new() } else { format!("\n### History\n\n{}\n", text::join(lines, "\n")) }
}

fn summary(run: &Run) -> String {
    let profile = if run.profile.as_str() == "default" { String::new() } else { format!(" of {}", run.profile) };
    let ending = run.error.as_ref().map_or("done".into(), |error| format!("stopped by {}", error.cause));
    format!("{}{profile}: {ending}, with {}", word(run.command), run.build.as_deref().unwrap_or("no build"))
}

fn details(run: &Run) -> impl Iterator<Item = String> {
    let downtime =
        (run.downtime_seconds > 0.0).then(|| format!("the service was down for {:.0} s", run.downtime_seconds));
    run.events.iter().map(events::line).chain(downtime).chain(run.error.as_ref().map(|error| error.message.clone()))
}

fn profile(page: &mut Page, profile: &ProfileStatus) {
    let probation = profile.probation_since.map(|since| format!("; on probation, as it went in {}", ago(since)));
    let build = profile.active.as_ref().map_or("none".into(), builds::title) + &probation.unwrap_or_default();
    let last = profile.last_run.as_ref().map_or("none".into(), |run| format!("{}, {}", ago(run.time), summary(run)));
    let mut rows = vec![vec!["build".into(), build], vec!["last run".into(), last]];
    rows.extend(profile.workloads.iter().flatten().map(|workload| {
        vec![
            "workload".into(),
            format!("{} ({}, {})", workload.name, workloads::origin(workload), word(workload.state())),
        ]
    }));
    rows.extend(
        profile.last_run.iter().flat_map(|run| run.held.iter().rev()).map(|one| vec!["held back".into(), hold(one)]),
    );
    page.table(rows);
}

fn hold(Hold { rejection, since }: &Hold) -> String {
    format!("{} ({}, since {}): {}", rejection.tag, rejection.cause, &json::time(*since)[..10], rejection.detail)
}

fn service(ServiceStatus { service, activity, builds, is_paused }: &ServiceStatus) -> Vec<String> {
    let state =
        if *is_paused { "stopped for a trial".into() } else { activity.as_ref().map_or("unknown".into(), word) };
    vec![service.unit.to_string(), format!("{state} {}", text::list(builds))]
}
