//! Checks as a list, or as a table of check against ordering.

use std::collections::BTreeSet;

use super::Page;
use super::page::word;
use crate::checks::{Check, Status};
use crate::error::Error;
use crate::text;

/// The checks of one ordering and those that belong to none, with their details.
pub fn list(page: &mut Page, checks: &[Check], variant: &str) {
    rows(page, checks.iter().filter(|check| check.variant.as_deref().is_none_or(|own| own == variant)));
}

pub fn matrix(page: &mut Page, checks: &[Check]) {
    let mut columns: Vec<_> =
        checks.iter().filter_map(|check| Some((check.variant.as_deref()?, check.ordering?))).collect();
    columns.dedup();
    if columns.len() < 2 {
        page.heading(
            columns.first().map_or("checks".into(), |(variant, _)| format!("checks with the {variant} libraries")),
        );
        return rows(page, checks.iter());
    }
    let is_ambiguous = |ordering| columns.iter().filter(|(_, other)| *other == ordering).count() > 1;
    let number = |index: usize| if is_ambiguous(columns[index].1) { format!("{}. ", index + 1) } else { String::new() };
    let mut names: Vec<_> = checks.iter().map(|check| check.name).collect();
    names.sort();
    names.dedup();
    let header = columns.iter().enumerate().map(|(index, (_, ordering))| format!("{}{ordering}", number(index)));
    let body = names.iter().map(|name| {
        let status = |variant: &str| {
            let own = checks
                .iter()
                .filter(|check| check.name == *name && check.variant.as_deref().is_none_or(|own| own == variant));
            word(
                own.max_by_key(|check| (check.variant.is_some(), check.status))
                    .map_or(Status::Skipped, |check| check.status),
            )
        };
        [word(name)].into_iter().chain(columns.iter().map(|(variant, _)| status(variant))).collect()
    });
    page.heading("checks").table([[String::new()].into_iter().chain(header).collect()].into_iter().chain(body));

    let has_run = |check: &&Check| check.status != Status::Skipped;
    if checks.iter().filter(has_run).any(|check| check.variant.is_none()) {
        rows(
            page.heading("apart from the orderings"),
            checks.iter().filter(has_run).filter(|check| check.variant.is_none()),
        );
    }
    for (index, (variant, _)) in columns.iter().enumerate() {
        page.heading(format!("{}{variant}", number(index)));
        rows(page, checks.iter().filter(has_run).filter(|check| check.variant.as_deref() == Some(variant)));
    }
}

/// How one of several builds came out.
pub struct Verdict {
    pub name: String,
    pub checks: Vec<Check>,
    pub error: Option<Error>,
}

/// A row for each build and a column for each check, and then why each that failed did.
pub fn of_several(page: &mut Page, verdicts: &[Verdict]) {
    let names: BTreeSet<_> = verdicts.iter().flat_map(|verdict| &verdict.checks).map(|check| check.name).collect();
    let row = |Verdict { name, checks, error }: &Verdict| {
        let worst = |name| checks.iter().filter(|check| check.name == name).map(|check| check.status).max();
        let cells = names.iter().map(|name| word(worst(*name).unwrap_or(Status::Skipped)));
        let result = error.as_ref().map_or("passed".into(), |error| error.cause.to_string());
        [name.clone()].into_iter().chain(cells).chain([result]).collect()
    };
    let header = [String::new()].into_iter().chain(names.iter().map(word)).chain(["result".into()]).collect();
    page.table([header].into_iter().chain(verdicts.iter().map(row)));
    for Verdict { name, checks, error } in verdicts {
        if let Some(error) = error {
            rows(page.heading(format!("{name}: {}", error)), checks.iter().filter(|check| check.blocks()));
        }
    }
}

pub fn detail(check: &Check) -> String {
    if check.evidence.is_empty() {
        check.detail.to_string()
    } else {
        super::evidence::about(check.workload.as_ref(), &check.evidence, super::Wording::Full)
    }
}

fn rows<'a>(page: &mut Page, checks: impl Iterator<Item = &'a Check>) {
    page.table(checks.map(|check| {
        let cause = check.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
        vec![word(check.name), word(check.status), format!("{}{cause}", detail(check))]
    }));
}

/// For the summary of a step in GitHub Actions. Nothing in a detail is taken as markup.
pub fn markdown(verdict: &str, checks: &[Check]) -> String {
    let cell = |words: &str| {
        text::printable(words)
            .chars()
            .map(|c| match c {
                '\n' => " ".into(),
                '`' => "'".into(),
                '|' | '<' | '>' | '[' | ']' | '*' | '_' | '&' | '\\' => format!("&#{};", c as u32),
                _ => c.to_string(),
            })
            .collect::<String>()
    };
    let row = |check: &Check| {
        let cause = check.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        format!(
            "| {} | {} | {}{cause} | {} |\n",
            word(check.name),
            cell(check.variant.as_deref().unwrap_or_default()),
            word(check.status),
            cell(&detail(check))
        )
    };
    format!(
        "\n### gfxup verify: {}\n\n| Check | Ordering | Status | Detail |\n|---|---|---|---|\n{}",
        cell(verdict),
        text::join(checks.iter().map(row), "")
    )
}
