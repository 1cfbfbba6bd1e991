//! Looks at the disk and the environment to find out whether a stored result still applies.
//!
//! Each result is stored with a hash of what it depended on, and it applies for as long as that hash stays the same.
//! `record` does this for a build's proof, and `workload` for a workload's baseline and verdicts.

mod record;
mod workload;

pub use record::{failed, fingerprint, flaws_key, host_key, is_current, known_flaws, presence, setup, setup_of};
pub use workload::{baseline, inputs, renew_stamp, stamp, state, was_tried_on, workload_keys};
