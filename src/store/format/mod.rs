//! The types of the files on disk, where those differ from the types that the rest of gfxup works with.
//!
//! These types are frozen, and so are the types that they hold. A field may be added if it is optional and older releases do no harm by ignoring it; anything
//! else needs a new version, which they refuse.

mod choices;
mod envelope;
mod record;
mod runtime;
mod state;
mod workloads;
mod workloads_v3;

pub use envelope::{NEWEST, bytes_of, is_foreign, parse, read, render, version_of};
pub use record::{Receipt, Record};
pub use runtime::{FirstUses, RuntimeReceipt};
pub use state::{FailedInService, State};
pub use workloads::{Bisection, Workloads};

pub fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
