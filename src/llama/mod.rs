//! llama.cpp's own languages: its command line, its server's requests and its model files.

mod arguments;
pub mod gguf;
pub mod miniature;
mod server;

pub use arguments::{flag_value, without_flags};
pub use server::{Mishap, Server};
