//! Starts a server, asks it questions, and compares the answers.

pub mod agreement;
pub mod build_under_test;
pub mod devices;
mod facts;
pub mod fault;
pub mod owners_check;
mod placement;
pub mod probe;
mod questions;
pub mod rpc;
pub mod runner;
mod second_opinion;
pub mod subject;
pub mod timings;
