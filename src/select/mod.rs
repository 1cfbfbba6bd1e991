//! What to try next. It takes the host, the user's choices, the offers and the outcomes so far, and does no I/O, so
//! `install`, `update`, repair, `--dry-run` and `--check` cannot disagree.

mod costs;
mod fit;
mod history;
mod ladder;
mod offers;
mod outage;
mod past;
mod retention;
mod rungs;
pub mod runtime;
mod situation;
mod waivers;

pub use fit::best_fit;
pub use history::{History, Merits, Outcome};
pub use ladder::{Step, next};
pub use offers::{ListingError, Offered, Wanted};
pub use past::{HostState, PastVerdicts};
pub use retention::{Keep, to_remove};
pub use rungs::{OutOfReach, Rung, backends, is_degraded, is_lesser};
pub use situation::{Aim, Kept, Situation};
pub use waivers::waivers;
