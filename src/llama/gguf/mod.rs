//! GGUF, the format of llama.cpp's model files.

mod read;
mod write;

pub use read::{defect, keys};
pub use write::{Tensor, Value, Writer};

const MAGIC: &[u8; 4] = b"GGUF";
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The key of a model that has layers to draft with.
pub const MTP_LAYERS: &str = "nextn_predict_layers";

/// `None` for all but a plain file, since reading a pipe would take its bytes from the tool.
pub fn keys_of(path: &std::path::Path) -> Option<std::collections::BTreeSet<String>> {
    keys(path.is_file().then(|| std::fs::File::open(path))?.ok()?)
}

/// A split model's parts are called `NAME-00001-of-00003.gguf` and so on. Any other file is its own only part.
pub fn parts(first: &std::path::Path) -> Vec<std::path::PathBuf> {
    let split = || {
        let (stem, end) = first.file_name()?.to_str()?.rsplit_once("-00001-of-")?;
        let count: u16 = end.strip_suffix(".gguf")?.parse().ok().filter(|count| *count > 0)?;
        Some((1..=count).map(|part| first.with_file_name(format!("{stem}-{part:05}-of-{end}"))).collect())
    };
    split().unwrap_or_else(|| vec![first.into()])
}
