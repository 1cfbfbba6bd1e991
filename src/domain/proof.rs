//! How far a build has been proven.

use serde::{Deserialize, Serialize};

/// The deepest check that a build has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    Static,
    Start,
    #[default]
    Inference,
}

impl std::fmt::Display for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Static => "static",
            Self::Start => "start",
            Self::Inference => "inference",
        })
    }
}

/// The word of `--require` that asks for no flaw.
pub const AGREEMENT: &str = "agreement";
