//! `status` and `history`, in words.

use std::net::SocketAddr;

use super::{Page, Wording, ago, builds, choices, events, evidence, json, word, workloads};
use crate::clock::DAY;
use crate::domain::concern::{Concern, ProfileStatus, ServiceStatus, Status, Timer};
use crate::domain::run::{Hold, Run};
use crate::domain::service::{Health, OtherProgram};
use crate::domain::workload::Workload;
use crate::error::Hint;
use crate::label::Label;
use crate::systemd::Unit;
use crate::text;

pub fn status(page: &mut Page, status: &Status, concerns: &[Concern], wording: Wording) {
    page.heading(if concerns.is_empty() { "all is well" } else { "something needs you" });
    let mut rows: Vec<_> = concerns.iter().map(|one| vec!["problem".into(), concern(one).0]).collect();
    let is_one_table = status.profiles.iter().all(|one| one.name.as_str() == "default");
    for one in &status.profiles {
        if !is_one_table {
            page.table(rows.drain(..)).heading(format!("profile {}", one.name));
        }
        rows.extend(profile(one, status, wording));
    }
    if !is_one_table {
        page.table(rows.drain(..)).heading("all profiles");
    }
    let is_told_down = |unit: &Unit| {
        concerns
            .iter()
            .any(|one| matches!(one, Concern::ServiceDown(down, _) | Concern::ServerUnwell(down, _) if down == unit))
    };
    rows.extend(status.services.iter().filter(|one| !is_told_down(&one.service.unit)).map(service));
    rows.push(match (&status.timer, status.services.is_empty()) {
        (Some(Timer { period, calendar: Some(calendar), .. }), _) if *period != DAY => {
            vec!["updates".into(), format!("at {calendar}")]
        }
        (Some(_), _) => vec!["updates".into(), "every night".into()],
        (None, false) => vec!["updates".into(), "only when you run `gfxup update`".into()],
        (None, true) => vec!["service".into(), "none; `gfxup service add` sets one up, with a nightly update".into()],
    });
    page.table(rows);
}

/// What is wrong, and what to do about it.
pub fn concern(concern: &Concern) -> (String, Hint) {
    let of = |profile: &Label| {
        if profile.as_str() == "default" { String::new() } else { format!(" of the profile {profile}") }
    };
    let update = || Hint::from("run `gfxup update` to see why, and what would mend it");
    match concern {
        Concern::Unknown(error) => (error.to_string(), error.hints.first().cloned().unwrap_or(Hint::CheckHost)),
        Concern::BuildFails(profile, failure) => (format!("the active build{} fails: {}", of(profile), failure.detail), Hint::Repair),
        Concern::RunFailed(profile, error) => (format!("the last run{} failed: {}", of(profile), error.message), update()),
        Concern::ServiceDown(unit, activity) => (format!("{unit} is not serving ({})", word(activity)), unit.hint()),
        Concern::ServerUnwell(unit, Health::Hung) => (format!("{unit} has stopped responding"), "`gfxup update` restarts it".into()),
        Concern::ServerUnwell(unit, _) => (format!("{unit} runs, but listens on no port"), unit.hint()),
        Concern::RunsOtherProgram(unit, program) => other_program(unit, program),
        Concern::CouldNotRestart(unit, path) => {
            (format!("{unit} could not start again, as `{}` is gone", path.display()), Hint::RestoreServedFile(unit.to_string()))
        }
        Concern::CannotBeTried(why) => (
            format!("no update can be tried: {}", evidence::about(why.workload.as_ref(), &why.evidence, Wording::Plain)),
            Hint::RestoreModel(why.workload_name()),
        ),
        Concern::Unguarded(unit) => (
            format!("{unit} has no workload, so no update is tried on what it serves"),
            "have it start `llama-server` through gfxup's launcher, or run `gfxup workload add NAME -- ARGS`".into(),
        ),
        Concern::WorkloadFails(why) => (format!("a workload fails, and guards nothing: {}", evidence::about(why.workload.as_ref(), &why.evidence, Wording::Plain)), Hint::ChangeWorkload(why.workload_name())),
        Concern::Behind(profile, since) => (format!("the build{} fell behind {}, and no update has gone in since", of(profile), ago(*since)), update()),
        Concern::NoRun(since) => (
            format!("the timer is on, but the last update ran {}", ago(*since)),
            "`systemctl list-timers` shows the timer; a user's timer runs only with a login or `loginctl enable-linger`".into(),
        ),
    }
}

/// The unit's own command with gfxup's launcher in front. A value that may be a secret is left for the owner to fill in.
fn other_program(unit: &Unit, program: &OtherProgram) -> (String, Hint) {
    match program {
        OtherProgram::OnHost { path, launcher, line } => {
            let known = [vec![launcher.to_string_lossy().into()], line.arguments.clone()].concat();
            let withheld = line.withheld.iter().map(|flag| format!(" {flag} ..."));
            let command = crate::systemd::syntax::readable_command(&known) + &text::join(withheld, "");
            (
                format!("{unit} runs `{}`, so no update reaches it", path.display()),
                format!("to have it run gfxup's build, give its unit `ExecStart={command}`").into(),
            )
        }
        OtherProgram::Image { image, tag } => (
            format!("{unit} runs the image `{image}`, so no update reaches it"),
            format!(
                "run `gfxup install --image {}`, change its image to `{tag}`, and start it again",
                text::shell_word(image)
            )
            .into(),
        ),
    }
}

pub fn open_to_network(unit: &Unit, address: SocketAddr) -> String {
    format!("{unit} listens on {address} without an API key, so anyone on the network can use it")
}

pub fn holds(page: &mut Page, held: &[Hold], wording: Wording) {
    page.table(held.iter().rev().map(|one| hold(one, wording)));
}

pub fn history(page: &mut Page, runs: &[Run], wording: Wording) {
    for run in runs {
        page.heading(format!("{}  {}", json::time(run.time), summary(run)));
        page.table(details(run, wording).map(|line| vec![line]));
    }
    if runs.is_empty() {
        page.line("no run has been recorded");
    }
}

/// In Markdown, for a bug report.
pub fn history_for_report(runs: &[Run], redact: impl Fn(&str) -> String) -> String {
    let lines = runs.iter().flat_map(|run| {
        let inner = details(run, Wording::Full).map(|line| format!("  - {}", text::excerpt(&redact(&line))));
        [format!("- {} {}", json::time(run.time), redact(&summary(run)))].into_iter().chain(inner)
    });
    if runs.is_empty() { String::new() } else { format!("\n### History\n\n{}\n", text::join(lines, "\n")) }
}

fn summary(run: &Run) -> String {
    let profile = if run.profile.as_str() == "default" { String::new() } else { format!(" of {}", run.profile) };
    format!(
        "{}{profile}: {}, with {}",
        word(run.command),
        ending(run),
        run.build.as_deref().map_or("no build".into(), builds::of_id)
    )
}

fn details(run: &Run, wording: Wording) -> impl Iterator<Item = String> {
    let downtime =
        (run.downtime_seconds > 0.0).then(|| format!("the service was down for {:.0} s", run.downtime_seconds));
    run.events
        .iter()
        .map(move |event| events::line(event, wording))
        .chain(downtime)
        .chain(run.error.as_ref().map(|error| error.message.clone()))
}

fn profile(profile: &ProfileStatus, status: &Status, wording: Wording) -> Vec<Vec<String>> {
    let row = |label: &str, words: String| vec![label.into(), words];
    let active = profile.active.as_ref().ok();
    let probation = profile.probation_since.map(|since| format!("; on probation, as it went in {}", ago(since)));
    let title = if wording == Wording::Full { builds::full_title } else { builds::title };
    let mut rows = vec![row("build", active.map_or("none".into(), title) + &probation.unwrap_or_default())];
    rows.extend(
        active.iter().flat_map(|active| active.flaws.iter().flatten()).map(|flaw| row("flaw", builds::flaw(flaw))),
    );
    let flags = choices::flags(&profile.choices);
    rows.extend((!flags.is_empty()).then(|| row("choices", flags.join(" "))));
    rows.extend(profile.rolled_back_from.iter().map(|left| row("rollback", choices::rolled_back(left))));
    // A service's row stands for its workloads, and a guarded one that fails is among the problems.
    let is_of_service = |workload: &&Workload| {
        status.services.iter().any(|one| workload.unit.as_deref() == Some(one.service.unit.as_str()))
    };
    for workload in profile.workloads.iter().flatten().filter(|workload| !is_of_service(workload)) {
        if workload.failure().is_none() || !workload.is_guarded() {
            rows.push(row("workload", format!("{}: {}", workload.name, workloads::state(workload))));
        }
    }
    rows.extend(
        profile
            .last_run
            .iter()
            .map(|run| row("last run", format!("{}, {}: {}", word(run.command), ago(run.time), ending(run)))),
    );
    rows.extend(profile.last_run.iter().flat_map(|run| run.held.iter().rev()).map(|one| hold(one, wording)));
    rows
}

fn ending(run: &Run) -> String {
    run.error.as_ref().map_or("done".into(), |error| format!("stopped by {}", error.cause))
}

fn hold(Hold { rejection, since, how }: &Hold, wording: Wording) -> Vec<String> {
    let day = &json::time(*since)[..10];
    let reason = events::reason(rejection, wording);
    vec![events::verb(*how).into(), format!("llama.cpp {} ({}, since {day}): {reason}", rejection.tag, rejection.cause)]
}

fn service(status: &ServiceStatus) -> Vec<String> {
    let state = match &status.server {
        _ if status.is_paused => "stopped for a trial".into(),
        Some(server) if server.health == Health::Hung => "not responding".into(),
        Some(server) if server.health == Health::Loading => "starting".into(),
        Some(server) if server.health == Health::Healthy => {
            let models =
                if server.models.is_empty() { String::new() } else { format!(" {}", text::list(&server.models)) };
            format!("serving{models} at {}", server.url.as_deref().unwrap_or_default())
        }
        _ => status.activity.as_ref().map_or("unknown".into(), word),
    };
    vec!["service".into(), format!("{}: {state}", status.service.unit)]
}
