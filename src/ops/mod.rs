//! A file for each command, which reads as its recipe.

pub mod bench;
pub mod bisect;
pub mod doctor;
pub mod fleet;
mod install;
pub mod pin;
pub mod preview;
mod prune;
pub mod releases;
pub mod rocm;
pub mod self_update;
pub mod service;
pub mod status;
mod switch;
pub mod tune;
mod update;
pub mod verify;
pub mod workload;

pub use install::{Best, install};
pub use prune::prune;
pub use switch::switch;
pub use update::{prefetch, update};
