//! What the layers above speak of. Nothing here starts a program or reaches the store.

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
pub mod guards;
pub mod learning;
pub mod note;
pub mod place;
pub mod proof;
pub mod recent;
pub mod run;
pub mod service;
pub mod state;
pub mod waivers;
pub mod workload;
