//! A diagnosis, in words.

use super::Page;
use super::page::word;
use crate::diagnose::Diagnosis;
use crate::domain::recent::Change;
use crate::manifests::failures::Part;

pub fn render(page: &mut Page, diagnosis: &Diagnosis) {
    let row = |label: &str, text: String| vec![label.to_owned(), text];
    match &diagnosis.cause {
        Some(cause) => {
            page.heading(format!("{cause} ({}): {}", word(diagnosis.confidence), diagnosis.summary.unwrap_or_default()))
        }
        None => page.heading("the log shows no failure"),
    };
    let next = diagnosis
        .remedy
        .as_deref()
        .unwrap_or("if something did go wrong, add its exit code with `--exit-code`, or run `gfxup verify`");
    page.table(
        (diagnosis.signal.iter().map(|signal| row("signal", signal.clone())))
            .chain(diagnosis.evidence.iter().map(|line| row("evidence", line.clone())))
            .chain(
                diagnosis
                    .red_herrings
                    .iter()
                    .map(|herring| row("set aside", format!("{} ({})", herring.line, herring.why))),
            )
            .chain([row("next step", next.into())]),
    );
}

/// Goes before the catalogue's own step, as undoing the change is the likeliest cure.
pub fn change(Change { part, from, to }: &Change) -> String {
    match part {
        Part::Kernel => format!("this machine's kernel has just changed from {from} to {to}, so boot the previous one"),
        Part::Firmware => "this machine's GPU firmware has just changed, so try the previous linux-firmware".into(),
        Part::Release => format!("llama.cpp here has just changed from {from} to {to}, so try `gfxup rollback`"),
    }
}

/// Goes before every other step, since the program knows best what it refused.
pub fn own_advice(line: &str) -> String {
    format!("the program itself suggests \"{line}\"")
}
