//! llama.cpp's own languages: its command line, its server's requests and its model files.

mod arguments;
pub mod gguf;
pub mod miniature;
mod server;

pub use arguments::{asks_for_no_gpu, flag_value, model_file, without_flags, without_group};
pub use server::{Mishap, Server};
