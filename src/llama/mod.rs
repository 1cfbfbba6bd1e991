//! llama.cpp's own languages: its command line, its server's requests and its model files.

pub mod api;
mod arguments;
mod command_line;
mod config_ini;
mod endpoint;
pub mod gguf;
mod help;
pub mod hub;
mod line;
pub mod log;
pub mod miniature;
mod pasted;
pub mod paths;
mod server;
mod setting;
mod settings;
mod stand_ins;
mod swap;

pub use arguments::{flag_value, flag_values, tool_of};
pub use command_line::CommandLine;
pub use config_ini::presets_loading_nothing;
pub use endpoint::{Endpoint, Refusal, Work, first_key, is_server};
pub use help::Help;
pub use line::Line;
pub use pasted::Pasted;
pub use server::{Server, ServerError, parse_reply};
pub use setting::{Setting, Source, is_stored_variable};
pub use settings::Settings;
pub use stand_ins::StandIns;

pub const SERVER: &str = "llama-server";
/// Only a build that cannot download over HTTPS has one of these in its code, and it prints that when it is asked to.
pub const NO_TLS: [&str; 2] = ["HTTPS is not supported", "built without libcurl"];
