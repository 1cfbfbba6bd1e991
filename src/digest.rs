//! SHA-256 values and the files that list them.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Sha256([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a SHA-256, which has 64 hex digits")]
pub struct NotSha256(String);

#[derive(Default)]
pub struct Hasher(sha2::Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Sha256 {
        Sha256(self.0.finalize().into())
    }
}

/// A hash that is stored to recognise something later. Each part is its length, a colon and its text, and each list
/// is its count and its parts, so that no two keys run together.
#[derive(Clone, Default)]
pub struct Key(String);

impl Key {
    #[must_use]
    pub fn with(self, part: impl fmt::Display) -> Self {
        let text = part.to_string();
        Self(format!("{}{}:{text}", self.0, text.len()))
    }

    #[must_use]
    pub fn with_all<T: fmt::Display>(self, parts: impl IntoIterator<Item = T>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        parts.iter().fold(self.with(parts.len()), Self::with)
    }

    pub fn finish(&self) -> Sha256 {
        Sha256::of(&self.0)
    }
}

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes.as_ref());
        hasher.finish()
    }

    pub fn of_reader(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        let mut buffer = vec![0; 128 << 10];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of_reader(fs_err::File::open(path)?)
    }

    pub fn short(&self) -> String {
        self.to_string()[..8].to_owned()
    }
}

/// Tells one model from another without reading all of its gigabytes. The hash covers the file's length, its start, where
/// the metadata is, and blocks that are spread evenly over the rest.
pub fn sample(path: &Path) -> io::Result<String> {
    const START: u64 = 16 << 20;
    const BLOCKS: u64 = 256;
    const BLOCK: u64 = 16 << 10;
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut file = std::fs::File::open(path)?;
    let length = file.metadata()?.len();
    let mut hasher = blake3::Hasher::new();
    hasher.update(&length.to_le_bytes()).update_reader((&file).take(START))?;
    let stride = length.saturating_sub(START).div_ceil(BLOCKS).max(BLOCK);
    for offset in (START..length).step_by(stride as usize) {
        file.seek(SeekFrom::Start(offset))?;
        hasher.update_reader((&file).take(BLOCK))?;
    }
    Ok(hasher.finalize().to_string())
}

/// Reads `sha256sum` output, also in its `*name` and BSD forms, as pairs of file name and hash.
pub fn parse_checksums(text: &str) -> Vec<(String, Sha256)> {
    let entry = |line: &str| {
        let (name, hash) = match line.strip_prefix("SHA256 (") {
            Some(rest) => rest.rsplit_once(") = ")?,
            None => line.split_once(char::is_whitespace).map(|(hash, name)| (name, hash))?,
        };
        let name = name.trim().trim_start_matches('*').rsplit('/').next()?;
        Some((name.to_owned(), hash.parse().ok()?))
    };
    text.lines().filter_map(|line| entry(line.trim())).collect()
}

impl FromStr for Sha256 {
    type Err = NotSha256;

    fn from_str(text: &str) -> Result<Self, NotSha256> {
        let lower = text.trim().to_ascii_lowercase();
        hex::FromHex::from_hex(lower.strip_prefix("sha256:").unwrap_or(&lower))
            .map(Self)
            .map_err(|_| NotSha256(text.to_owned()))
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_hash_of_its_written_encoding() {
        assert_eq!(Key::default().with("ab").with_all([1, 23]).finish(), Sha256::of("2:ab1:21:12:23"));
    }

    #[test]
    fn every_form_of_checksum_line_is_read() {
        let hash = Sha256::of("abc");
        assert!(hash.to_string().starts_with("ba7816bf"));
        let upper = hash.to_string().to_uppercase();
        let text = format!("{hash}  a.zip\r\n\n# note\n{upper} *./a.zip\nSHA256 (a.zip) = {hash}\nbeef  b.zip\n");
        assert_eq!(parse_checksums(&text), vec![("a.zip".to_owned(), hash); 3]);
    }
}
