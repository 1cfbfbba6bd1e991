//! A file for each command, which reads as its recipe. `run`, `climb`, `attempt` and `advice` are what the commands
//! that change the active build share.

mod advice;
mod attempt;
pub mod bench;
pub mod bisect;
pub mod checkup;
mod climb;
pub mod crowd;
mod fastest;
pub mod fleet;
mod install;
pub mod itself;
pub mod neighbours;
mod packages;
pub mod preview;
mod prune;
pub mod releases;
mod rescue;
pub mod rocm;
mod run;
mod service;
mod situation;
mod switch;
mod update;
pub mod verify;
pub mod workout;

pub use install::{Best, install};
pub use prune::prune;
pub use run::{Consent, Context, Downloads, Rehash, Story};
pub use service::Service;
pub use situation::Retry;
pub use switch::{Switched, switch};
pub use update::update;
