//! gfxup installs a llama.cpp that provably works on this machine's AMD GPU, and keeps it working.
//!
//! The command line and its JSON are the interface. This library exists for the binary and its man page.

mod archive;
mod cause;
mod cli;
mod deps;
mod diagnose;
mod digest;
mod elf;
mod error;
mod fetch;
mod gfx;
mod host;
mod install;
mod launch;
mod manifests;
mod pipe;
mod process;
mod progress;
mod publisher;
mod resolve;
#[cfg(test)]
mod seeded;
mod source;
mod store;
mod text;
mod ui;
mod validate;

pub use cli::{command, main};
