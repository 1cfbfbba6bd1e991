//! Connects `select`, `evaluate` and `store`. `search` holds the loop, and `real_effects` carries out its steps.

mod activate;
pub mod alike;
mod checker;
pub mod choose;
mod context;
mod effects;
pub mod fastest;
mod fixes;
mod gpu_access;
pub mod gpu_users;
mod measure;
pub mod other_installs;
mod proofs;
mod real_effects;
pub mod report;
pub mod runtimes;
mod search;
pub mod service;
pub mod situation;
mod update;

#[cfg(test)]
mod tests;

pub use checker::Checked;
pub use context::{Consent, Context, Downloads, Rehash, Site};
pub use effects::{Attempt, Effects, Passed};
pub use gpu_access::GpuAccess;
pub use measure::undecided;
pub use proofs::Proofs;
pub use real_effects::RealEffects;
pub use search::{Search, Winner};
pub use update::{Reach, update};
