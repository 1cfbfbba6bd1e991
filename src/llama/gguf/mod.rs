//! GGUF, the format of llama.cpp's model files.

mod read;
mod write;

pub use read::{architecture, defect, has_mtp_layers};
pub use write::{Tensor, Value, Writer};

const MAGIC: &[u8; 4] = b"GGUF";
const STRING: u32 = 8;
const ARRAY: u32 = 9;
