//! The JSON documents. A field may be added; none is removed or changes its meaning.

pub mod builds;
pub mod host;
pub mod runs;
pub mod status;
pub mod store;
pub mod tune;
pub mod workloads;

use serde::Serialize;

use crate::error::{Cause, Error, Hint};
use crate::text;

const SCHEMA: u32 = 1;

/// A command's own fields, with those that every document has.
#[derive(Serialize)]
pub struct Outcome<T> {
    ok: bool,
    #[serde(flatten)]
    pub fields: T,
    error: Option<ErrorReport>,
    instructions: Vec<String>,
}

#[derive(Serialize)]
struct ErrorReport {
    cause: Cause,
    message: String,
}

#[derive(Serialize)]
pub struct Changed {
    pub changed: bool,
}

#[derive(Serialize)]
pub struct Nothing {}

impl<T: Serialize> Outcome<T> {
    pub fn new(fields: T, error: Option<&Error>, steps: &[Hint]) -> Self {
        let error = error.map(|error| ErrorReport { cause: error.cause.clone(), message: error.to_string() });
        Self { ok: error.is_none(), fields, error, instructions: steps.iter().map(super::hints::words).collect() }
    }

    pub fn render(&self) -> String {
        #[derive(Serialize)]
        struct Document<'a, T> {
            schema: u32,
            #[serde(flatten)]
            outcome: &'a Outcome<T>,
        }
        let text = serde_json::to_string_pretty(&Document { schema: SCHEMA, outcome: self }).unwrap_or_default();
        // JSON lets these controls through as they are, and a terminal would obey them.
        let inert = |c: char| if text::is_printable(c) { c.to_string() } else { format!("\\u{:04x}", c as u32) };
        text.chars().map(inert).collect::<String>() + "\n"
    }
}

/// A path that is not UTF-8 must not fail the whole document.
pub fn path(path: impl AsRef<std::path::Path>) -> String {
    path.as_ref().to_string_lossy().into()
}

/// Seconds since 1970, in RFC 3339.
pub fn time(seconds: u64) -> String {
    // The year 9999 is the last that the form can hold.
    let since = std::time::Duration::from_secs(seconds.min(253_402_300_799));
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since).to_string()
}
