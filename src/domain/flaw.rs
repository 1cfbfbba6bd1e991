//! A kind of work that a build gets wrong on this GPU, though it passes the probe.

use serde::{Deserialize, Serialize};

use crate::error::Cause;

/// This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flaw {
    pub case: String,
    /// `garbage-output`, or the cause of the crash.
    pub cause: Cause,
    pub detail: String,
    /// The arguments with which the case comes out right.
    pub workaround: Option<Vec<String>>,
}

impl Flaw {
    /// A flaw is grave if it has no workaround. Wrong output is always grave, as nothing tells the user to use the
    /// workaround.
    pub fn is_grave(&self) -> bool {
        self.cause == Cause::GARBAGE_OUTPUT || self.workaround.is_none()
    }

    /// Returns whether a build with the `known` flaws has this one already. A crash that turns into wrong output is
    /// new.
    pub fn is_among(&self, known: &[Self]) -> bool {
        known.iter().any(|other| {
            other.case == self.case && (other.cause == Cause::GARBAGE_OUTPUT || self.cause != Cause::GARBAGE_OUTPUT)
        })
    }
}

/// Ranks a set of flaws. A lower weight is better.
pub fn weight(flaws: &[Flaw]) -> [usize; 3] {
    let wrong = flaws.iter().filter(|flaw| flaw.cause == Cause::GARBAGE_OUTPUT).count();
    let without_workaround = flaws.iter().filter(|flaw| flaw.workaround.is_none()).count();
    [wrong, without_workaround, flaws.len()]
}

pub fn describe<'a>(flaws: impl IntoIterator<Item = &'a Flaw>) -> String {
    crate::text::first_few(
        &flaws.into_iter().map(|flaw| format!("{}: {}", flaw.case, flaw.detail)).collect::<Vec<_>>(),
        "; ",
    )
}
