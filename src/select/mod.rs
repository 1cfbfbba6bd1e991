//! What to try next. It takes the host, the user's choices, the offers and the outcomes so far, and does no I/O, so
//! `install`, `update`, repair, `--dry-run` and `--check` cannot disagree.

mod costs;
mod fit;
mod history;
mod ladder;
mod memory;
mod offers;
mod retention;
mod rungs;
pub mod runtime;
mod situation;

#[cfg(test)]
mod tests;

pub use fit::best_fit;
pub use history::{History, Merits, Outcome, Workout};
pub use ladder::{Step, next};
pub use memory::{HostState, Memory};
pub use offers::{Gap, Offered, Wanted};
pub use retention::{Keep, to_remove};
pub use rungs::{OutOfReach, Rung, backends, is_degraded, is_lesser};
pub use situation::{Aim, Kept, Situation};
