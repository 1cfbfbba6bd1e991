//! What `tune` found, in words.

use super::{Page, Wording, choices, evidence, page};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::ops::tune::tweaks;
use crate::ops::tune::{Route, Row};
use crate::text;

/// In Markdown, so that owners can post it.
pub fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let settings = if row.tweaks.is_empty() {
            "as they are".into()
        } else {
            format!("`{}`", tweaks::words(&row.tweaks).join(" "))
        };
        let result = match &row.loss {
            None => "**best**".into(),
            Some(why) if why.cause == Cause::UNTRIED && why.evidence.is_empty() => {
                "not tried, as the time ran out".into()
            }
            Some(why) if why.cause == Cause::SLOWER && row.route.is_none() && row.tweaks.is_empty() => {
                "what runs now".into()
            }
            Some(why) if why.cause == Cause::SLOWER && why.evidence.is_empty() => "faster, but not the fastest".into(),
            Some(why) if why.cause == Cause::SLOWER => "no clear gain".into(),
            Some(why) => format!("{}: {}", why.cause, evidence::about(None, &why.evidence, Wording::Plain)),
        };
        let speedup = row.speedup.map_or("-".into(), |speedup| format!("{speedup:.2}×"));
        vec![build(row), settings, speedup, result]
    };
    page::markdown_table(&["Build", "Settings", "Speed", "Result"], rows.iter().map(cells))
}

fn build(row: &Row) -> String {
    let title = row.build.record().map_or(row.build.title(), super::builds::title);
    format!("{title} from {}", row.build.publisher)
}

/// What the best row amounts to, and what would put it to use.
pub fn advice(page: &mut Page, best: &Row, workload: &Workload, is_own_service: bool, profile: &str) {
    let name = &workload.name;
    let changes = text::shell_line(tweaks::words(&best.tweaks));
    let (install, profile) = match &best.route {
        Some(Route::Choices(wanted)) => {
            (format!("gfxup install --profile {name} {} && ", choices::flags(wanted).join(" ")), name.as_str())
        }
        Some(Route::Profile(other)) => (String::new(), other.as_str()),
        None => (String::new(), profile),
    };
    if is_own_service {
        let moves = if best.route.is_some() { format!(" --profile {profile}") } else { String::new() };
        let flags = if changes.is_empty() { changes } else { format!(" -- {changes}") };
        page.line("to use it, run this again with `--apply`, or:");
        page.literal(format!("  {install}gfxup service set {name}{moves}{flags}"));
    } else {
        let line = best.tweaks.iter().fold(workload.line.clone(), |line, tweak| tweaks::with(&line, tweak));
        let launcher = if profile == "default" { "llama-server".into() } else { format!("llama-server +{profile}") };
        page.line("to use it, start the server like this:");
        page.literal(format!("  {install}{}", super::workloads::command(&line).replacen("llama-server", &launcher, 1)));
    }
}
