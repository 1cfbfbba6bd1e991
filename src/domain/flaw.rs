//! A kind of work that a build gets wrong on this GPU, though it passes the probe.

use serde::{Deserialize, Serialize};

use crate::error::Cause;

/// As evidence, it is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flaw {
    pub case: String,
    /// `garbage-output`, or the cause of the crash.
    pub cause: Cause,
    pub detail: String,
    /// Arguments with which the case is right.
    pub workaround: Option<Vec<String>>,
}

impl Flaw {
    /// Silently wrong output is, whatever the workaround, as nothing tells the user that they needed it.
    pub fn is_grave(&self) -> bool {
        self.cause == Cause::GARBAGE_OUTPUT || self.workaround.is_none()
    }

    /// Whether a build with `known` flaws has this one already. A crash that turns into wrong output is new.
    pub fn is_among(&self, known: &[Self]) -> bool {
        known.iter().any(|other| {
            other.case == self.case && (other.cause == Cause::GARBAGE_OUTPUT || self.cause != Cause::GARBAGE_OUTPUT)
        })
    }
}

/// Lower is better.
pub fn weight(flaws: &[Flaw]) -> [usize; 3] {
    let count = |is_so: fn(&&Flaw) -> bool| flaws.iter().filter(is_so).count();
    [count(|flaw| flaw.cause == Cause::GARBAGE_OUTPUT), count(|flaw| flaw.workaround.is_none()), flaws.len()]
}

pub fn describe<'a>(flaws: impl IntoIterator<Item = &'a Flaw>) -> String {
    crate::text::first_few(
        &flaws.into_iter().map(|flaw| format!("{}: {}", flaw.case, flaw.detail)).collect::<Vec<_>>(),
        "; ",
    )
}
