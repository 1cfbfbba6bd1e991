//! gfxup installs a llama.cpp that provably works on this machine's AMD GPU, and keeps it working.
//!
//! The command line and its JSON are the interface. This library exists for the binary and its man page.

mod archive;
mod checks;
mod cli;
mod clock;
mod container;
mod diagnose;
mod digest;
mod domain;
mod elf;
mod engine;
mod environment;
mod error;
mod evaluate;
mod fetch;
mod folder;
mod freshness;
mod gfx;
mod host;
mod label;
mod launcher;
mod learning;
mod llama;
mod manifests;
mod ops;
mod process;
mod progress;
mod publisher;
mod retry;
#[cfg(test)]
mod seeded;
mod select;
mod source;
mod store;
mod systemd;
mod text;
mod trial;
mod ui;

pub use cli::{command, main};
