//! The wrapping that every file of the store has.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::store::atomic;

const SCHEMA: u64 = 1;

/// Every file of the store is its content under a format version and a hash, which exposes even one flipped bit.
#[derive(Serialize, Deserialize)]
struct Envelope {
    schema: u64,
    sha256: Sha256,
    content: Box<serde_json::value::RawValue>,
}

/// `None` if the file is missing or damaged. Another version is an error, so that it is never "mended".
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u64,
    }
    let bytes = match fs_err::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Err(error.into()),
        bytes => bytes.unwrap_or_default(),
    };
    let envelope = serde_json::from_slice::<Envelope>(&bytes).ok().filter(|envelope| envelope.schema == SCHEMA);
    match (envelope, serde_json::from_slice::<Versioned>(&bytes)) {
        (Some(Envelope { sha256, content, .. }), _) if Sha256::of(content.get()) == sha256 => {
            Ok(serde_json::from_str(content.get()).ok())
        }
        (None, Ok(Versioned { schema })) if schema > SCHEMA => {
            Err(Error::newer_format(format!("`{}`", path.display()), schema))
        }
        _ => Ok(None),
    }
}

pub fn write<T: Serialize>(path: &Path, content: &T) -> Result<()> {
    let render = || {
        let content = serde_json::value::RawValue::from_string(serde_json::to_string_pretty(content)?)?;
        serde_json::to_string(&Envelope { schema: SCHEMA, sha256: Sha256::of(content.get()), content })
    };
    let text = render().map_err(|error| Error::usage(format!("could not write `{}`: {error}", path.display())))? + "\n";
    Ok(atomic::write(path, text.as_bytes()).map(drop)?)
}
