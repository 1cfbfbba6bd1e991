//! The types that the layers above work with, and the rules that relate them.
//!
//! Nothing here starts a program, or reads the disk, the clock or the environment. `freshness` looks at those to find
//! out whether a record or a baseline still applies.

pub mod answers;
pub mod baseline;
pub mod bisection;
pub mod build;
pub mod candidate;
pub mod choices;
pub mod concern;
pub mod event;
pub mod evidence;
pub mod facts;
pub mod flaw;
pub mod job;
pub mod note;
pub mod proof;
pub mod question;
pub mod reading;
pub mod recent;
pub mod run;
pub mod script;
pub mod service;
pub mod speed;
pub mod standing;
pub mod state;
pub mod verdict;
pub mod waivers;
pub mod workload;
