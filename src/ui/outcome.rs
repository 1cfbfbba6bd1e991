//! What an install or an update came to, and what that means for the user.

use super::{Page, Wording, builds, checks};
use crate::domain::build::Record;
use crate::domain::event::Event;
use crate::domain::proof::Proof;
use crate::engine::report::{self, RunReport};
use crate::gfx::Backend;
use crate::host::Host;
use crate::text;

pub fn render(page: &mut Page, report: &RunReport, host: &Host, wording: Wording) {
    match (&report.active, &report.error) {
        (Some(active), None) => of_success(page, report, active, host, wording),
        (_, Some(_)) if report.checks.iter().any(|check| check.blocks()) => checks::matrix(page, &report.checks),
        _ => {}
    }
}

fn of_success(page: &mut Page, report: &RunReport, active: &Record, host: &Host, wording: Wording) {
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
    page.heading(format!("{title} {state}"));
    // The checks of a build that then failed in service say nothing of this one.
    if wording == Wording::Full && !has(|event| matches!(event, Event::SwitchUndone { .. })) {
        checks::list(page, &report.checks, &active.plan.label());
    }
    if is_sound && report.has_changed() {
        page.line(assurance(report, active, host));
    }
    if active.proof < Proof::Inference && was_tested {
        page.line(builds::proof(active.proof, active.plan.backend));
    }
    if active.proof < active.wanted {
        page.line("its first launch on a machine with that GPU finishes the proof");
    }
    builds::flaws(page, flaws);
}

fn assurance(report: &RunReport, active: &Record, host: &Host) -> String {
    let selected = host.topology.select(&active.plan.gpus);
    let mut names: Vec<_> = selected.iter().map(|place| host.topology.gpus[*place].name.as_str()).collect();
    names.dedup();
    let place = match (active.plan.backend, &names[..]) {
        (Backend::Cpu, _) => "CPU".into(),
        (_, []) => "GPU".into(),
        (_, [name]) if selected.len() > 1 => format!("{} × {name}", selected.len()),
        _ => text::list(names),
    };
    let mut passed = Vec::new();
    for event in report.events.iter().rev().take_while(|event| !matches!(event, Event::NotTaken { .. })) {
        if let Event::Passed { workload, .. } = event
            && !passed.contains(&format!("`{workload}`"))
        {
            passed.insert(0, format!("`{workload}`"));
        }
    }
    let own =
        if passed.is_empty() { String::new() } else { format!(", and passed your {}", text::first_few(&passed, ", ")) };
    format!("it gives the right answers on this machine's {place}{own}")
}
