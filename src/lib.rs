//! gfxup installs a llama.cpp that provably works on this machine's AMD GPU, and keeps it working.
//!
//! The command line and its JSON are the interface. This library exists for the binary and its man page.

mod archive;
mod bisection;
mod build;
mod candidate;
mod cause;
mod checks;
mod choices;
mod cli;
mod config;
mod diagnose;
mod digest;
mod edited;
mod elf;
mod environment;
mod error;
mod evaluate;
mod fetch;
mod folder;
mod gfx;
mod guards;
mod hint;
mod host;
mod label;
mod launcher;
mod llama;
mod manifests;
mod measure;
mod ops;
mod packages;
mod pipe;
mod process;
mod progress;
mod publisher;
#[cfg(test)]
mod seeded;
mod select;
mod source;
mod state;
mod store;
mod text;
mod ui;
mod workload;
mod workspace;

pub use cli::{command, main};
