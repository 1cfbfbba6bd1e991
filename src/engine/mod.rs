//! The loop between `select`, `evaluate` and `store`. `climb` is the loop itself, and `live` is what it acts on.

mod activate;
pub mod alike;
mod attempt;
pub mod choose;
mod climb;
mod context;
mod effects;
pub mod fastest;
mod fixes;
pub mod gpu_users;
mod live;
mod measure;
pub mod other_installs;
mod proofs;
pub mod report;
mod room;
pub mod runtimes;
pub mod service;
pub mod situation;
mod update;

#[cfg(test)]
mod tests;

pub use attempt::Checked;
pub use climb::Engine;
pub use climb::Winner;
pub use context::{Consent, Context, Downloads, Rehash, Site};
pub use effects::{Attempt, Effects, Passed};
pub use live::Live;
pub use measure::undecided;
pub use proofs::Proofs;
pub use room::Room;
pub use update::{Reach, update};
