//! What the store holds about managed ROCm, from version 2 on.

use serde::{Deserialize, Serialize};

use super::record::Files;
use crate::publisher::WheelRow;

#[derive(Serialize, Deserialize)]
pub struct RuntimeReceipt {
    pub wheels: Vec<WheelRow>,
    pub files: Files,
}

/// The hashes that wheels had when they were first installed.
#[derive(Default, Serialize, Deserialize)]
pub struct FirstUses {
    pub wheels: Vec<WheelRow>,
}
