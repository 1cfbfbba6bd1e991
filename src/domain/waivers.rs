//! Which objections a run lets pass.

use super::evidence::Objection;
use crate::error::Cause;

/// The objections that do not stop a build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waivers {
    /// The user has said that these do not count.
    pub accepted: Vec<Cause>,
    /// These count against a build, but it is taken if nothing better works.
    pub tolerated: Vec<Cause>,
    /// Whether that goes for anything but wrong answers, as no build works now.
    pub is_desperate: bool,
}

impl Waivers {
    pub fn accepts(&self, objection: &Objection) -> bool {
        self.accepted.contains(&objection.cause)
    }

    pub fn tolerates(&self, objection: &Objection) -> bool {
        !objection.is_about_answers() && (self.is_desperate || self.tolerated.contains(&objection.cause))
    }
}
