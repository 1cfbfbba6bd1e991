//! What an install or an update came to, and what that means for the user.

use std::collections::BTreeMap;

use super::{Page, Wording, builds, checks};
use crate::domain::build::Record;
use crate::domain::event::Event;
use crate::domain::evidence::Evidence;
use crate::domain::proof::Proof;
use crate::domain::speed::Metric;
use crate::engine::report::{self, RunReport};
use crate::gfx::Backend;
use crate::host::Host;
use crate::text;

/// The build that an update moved on from.
pub struct Before<'a> {
    pub build: &'a Record,
    /// Where the changes since then can be read.
    pub changes: Option<String>,
}

/// Such as `updated llama.cpp b10060 → b10070 (ROCm)`.
pub fn updated(before: &Record, now: &Record) -> String {
    let backend = |record: &Record| format!(" ({})", record.plan.backend.device_prefix());
    let earlier = if before.plan.backend == now.plan.backend { String::new() } else { backend(before) };
    format!("updated llama.cpp {}{earlier} → {}{}", before.build.tag, now.build.tag, backend(now))
}

/// What each workload that was tried on the new build makes of it.
fn trials(report: &RunReport) -> Vec<String> {
    let since_last_refusal = report.events.rsplit(|event| matches!(event, Event::NotTaken { .. })).next();
    let events = since_last_refusal.unwrap_or_default();
    let mut lines = BTreeMap::new();
    for event in events {
        let Event::Passed { workload, evidence } = event else { continue };
        let mut answers = "same answers";
        for other in events {
            match other {
                Event::BaselineCorrected { workload: own } if own == workload => answers = "corrected answers",
                Event::Waived(why) if why.workload.as_ref() == Some(workload) && why.is_about_answers() => {
                    answers = "other answers"
                }
                _ => {}
            }
        }
        let speed = evidence.iter().find_map(|one| match one {
            Evidence::Speed { metric: Metric::Generation | Metric::Embedding | Metric::Reranking, baseline, now } => {
                let decimals = usize::from(*now < 10.0);
                Some(format!(", {baseline:.decimals$} → {now:.decimals$} tokens/s"))
            }
            _ => None,
        });
        lines.insert(workload, format!("{workload}: {answers}{}", speed.unwrap_or_default()));
    }
    lines.into_values().collect()
}

pub fn render(page: &mut Page, report: &RunReport, before: Option<Before>, host: &Host, wording: Wording) {
    match (&report.active, &report.error) {
        (Some(active), None) => of_success(page, report, active, before, host, wording),
        (_, Some(_)) if report.checks.iter().any(|check| check.blocks()) => checks::matrix(page, &report.checks),
        _ => {}
    }
}

fn of_success(
    page: &mut Page,
    report: &RunReport,
    active: &Record,
    before: Option<Before>,
    host: &Host,
    wording: Wording,
) {
    let has = |is_it: fn(&Event) -> bool| report.events.iter().any(is_it);
    let flaws = active.flaws.as_deref().unwrap_or_default();
    // Beside a server that fills the GPU, this run may have proven nothing.
    let was_tested = report.has_changed() || !has(|event| *event == Event::NoRoomToProve);
    let is_sound = was_tested && flaws.is_empty() && active.proof == Proof::Inference;
    let is_free = active.choices.tag.is_none() && !active.choices.is_fixed();
    let is_newest = report.has_looked && is_free && report::rejections(&report.events).next().is_none();
    let state = match () {
        () if !report.has_changed() && is_sound && is_newest => {
            "stays active: it still works, and there is nothing newer to try"
        }
        () if !report.has_changed() && is_sound => "stays active, and still works",
        () if !report.has_changed() => "stays active",
        () if has(|event| matches!(event, Event::Repair(_))) => "is active after the repair",
        () => "is now active",
    };
    let title = if wording == Wording::Full { builds::full_title(active) } else { builds::title(active) };
    let before = before.filter(|_| !has(|event| matches!(event, Event::Repair(_) | Event::SwitchUndone { .. })));
    page.heading(before.as_ref().map_or(format!("{title} {state}"), |before| updated(before.build, active)));
    // The checks of a build that then failed in service say nothing of this one.
    if wording == Wording::Full && !has(|event| matches!(event, Event::SwitchUndone { .. })) {
        checks::list(page, &report.checks, &active.plan.label());
    }
    if report.has_changed() {
        let mut lines = trials(report);
        if lines.is_empty() && is_sound {
            lines.push(assurance(active, host));
        }
        lines.extend(before.and_then(|before| before.changes).map(|url| format!("changes: {url}")));
        page.table(lines.into_iter().map(|line| vec![line]));
    }
    if active.proof < Proof::Inference && was_tested {
        page.line(builds::proof(active.proof, active.plan.backend));
    }
    if active.proof < active.wanted {
        page.line("its first launch on a machine with that GPU finishes the proof");
    }
    builds::flaws(page, flaws);
}

fn assurance(active: &Record, host: &Host) -> String {
    let selected = host.topology.select(&active.plan.gpus);
    let mut names: Vec<_> = selected.iter().map(|place| host.topology.gpus[*place].name.as_str()).collect();
    names.dedup();
    let place = match (active.plan.backend, &names[..]) {
        (Backend::Cpu, _) => "CPU".into(),
        (_, []) => "GPU".into(),
        (_, [name]) if selected.len() > 1 => format!("{} × {name}", selected.len()),
        _ => text::list(names),
    };
    format!("it gives the right answers on this machine's {place}")
}
