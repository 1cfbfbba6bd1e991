//! Every file of the store is its content under a format version and a hash, which exposes even one flipped bit.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::digest::Sha256;
use crate::error::{Error, Result};

pub const NEWEST: u64 = 5;
/// No file of gfxup's comes near this size, so a larger one is damaged.
const LARGEST: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Envelope {
    schema: u64,
    sha256: Sha256,
    content: Box<RawValue>,
}

/// Version 1's hash leaves the version out. Every later one's covers it.
fn seal(schema: u64, content: &RawValue) -> Sha256 {
    if schema == 1 { Sha256::of(content.get()) } else { Sha256::of(format!("{schema}\n{}", content.get())) }
}

#[derive(Debug, PartialEq)]
enum Opened {
    Content(String),
    Damaged,
    Newer(u64),
}

/// `None` if the file is missing or damaged. A later version is an error, so that it is never "mended", and so is
/// trouble in reading.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match bytes_of(path) {
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::IsADirectory].contains(&error.kind()) =>
        {
            return Ok(None);
        }
        bytes => bytes?,
    };
    match open(&bytes) {
        Opened::Content(content) => Ok(serde_json::from_str(&content).ok()),
        Opened::Damaged => Ok(None),
        Opened::Newer(schema) => Err(Error::newer_format(path.display(), schema)),
    }
}

/// Reads a file of the store. One that is too large reads as empty.
pub fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() <= LARGEST {
        file.take(LARGEST).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// For a file that is skipped unless it is whole and of a known version.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    if let Opened::Content(content) = open(bytes) { serde_json::from_str(&content).ok() } else { None }
}

/// `None` if the file is missing or damaged.
pub fn version_of(path: &Path) -> Option<u64> {
    let envelope = serde_json::from_slice::<Envelope>(&bytes_of(path).ok()?).ok()?;
    (seal(envelope.schema, &envelope.content) == envelope.sha256).then_some(envelope.schema)
}

fn open(bytes: &[u8]) -> Opened {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u64,
    }
    let Ok(Versioned { schema }) = serde_json::from_slice(bytes) else { return Opened::Damaged };
    let envelope = serde_json::from_slice::<Envelope>(bytes).ok();
    let is_sealed_as =
        |version| envelope.as_ref().is_some_and(|envelope| seal(version, &envelope.content) == envelope.sha256);
    let is_flipped = |known: u64| schema < 10 && (known ^ schema).count_ones() == 1 && is_sealed_as(known);
    match &envelope {
        _ if schema > NEWEST && !(1..=NEWEST).any(is_flipped) => Opened::Newer(schema),
        Some(envelope) if is_sealed_as(schema) => Opened::Content(envelope.content.get().into()),
        _ => Opened::Damaged,
    }
}

pub fn render<T: Serialize>(content: &T) -> serde_json::Result<String> {
    let content = RawValue::from_string(serde_json::to_string_pretty(content)?)?;
    Ok(serde_json::to_string(&Envelope { schema: NEWEST, sha256: seal(NEWEST, &content), content })? + "\n")
}

/// Whether `bytes` are some other program's JSON, rather than ours or what is left of ours.
pub fn is_foreign(bytes: &[u8]) -> bool {
    let fields = serde_json::from_slice::<serde_json::Map<_, _>>(bytes).unwrap_or_default();
    !fields.is_empty() && !["schema", "sha256", "content"].iter().any(|ours| fields.contains_key(*ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(schema: u64) -> Vec<u8> {
        let content = RawValue::from_string(r#"["a", "b"]"#.into()).unwrap();
        serde_json::to_vec(&Envelope { schema, sha256: seal(schema, &content), content }).unwrap()
    }

    #[test]
    fn no_flipped_bit_reads_as_other_content_or_as_a_newer_version() {
        for schema in 1..=NEWEST {
            let whole = sealed(schema);
            for bit in 0..whole.len() * 8 {
                let mut bytes = whole.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert!([Opened::Damaged, open(&whole)].contains(&open(&bytes)), "bit {bit}");
            }
        }
    }

    #[test]
    fn a_later_version_is_known_by_its_own_seal() {
        assert_eq!(open(&sealed(NEWEST + 1)), Opened::Newer(NEWEST + 1));
    }
}
