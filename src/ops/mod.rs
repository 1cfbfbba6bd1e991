//! A file for each command, which reads as its recipe. `run`, `climb`, `attempt` and `advice` are what the commands
//! that change the active build share.

mod advice;
mod attempt;
pub mod checkup;
mod climb;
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
mod situation;
mod switch;
mod update;
pub mod verify;

pub use install::install;
pub use prune::prune;
pub use run::{Consent, Context, Downloads, Rehash, Story};
pub use situation::Retry;
pub use switch::{Switched, switch};
pub use update::update;
