//! A diagnosis, in words.

use super::Page;
use super::page::word;
use crate::diagnose::Diagnosis;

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
