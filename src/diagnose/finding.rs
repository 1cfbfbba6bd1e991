//! One thing that is wrong with the host, and its fix.

use serde::Serialize;

use crate::error::{Cause, Hint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fault,
    Warning,
    Note,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub cause: Cause,
    pub detail: String,
    pub fix: Hint,
}

impl Finding {
    pub fn new(severity: Severity, cause: Cause, detail: impl Into<String>, fix: Hint) -> Self {
        Self { severity, cause, detail: detail.into(), fix }
    }
}
