//! Unpacks tar.gz, tar.zst and zip under one entry policy, hashing everything on the way.

mod copy;
mod inventory;
mod pack;
mod tarball;
mod tree;
mod zipfile;

#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Read};
use std::path::Path;

pub use copy::copy_folder;
pub use inventory::{Change, Content, FileHash, Inventory};
pub use pack::pack;

use crate::digest::{Hasher, Sha256};
use crate::error::Cause;
use crate::process::pipe;
use tree::Tree;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("entry `{entry}` {reason}")]
    Refused { entry: String, reason: String },
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it is not a tar.gz, tar.zst, tar or zip archive")]
    UnknownFormat,
    #[error("it has SHA-256 {actual}, not the expected {expected}")]
    Digest { expected: Sha256, actual: Sha256 },
    /// Our own disk failed, which is no verdict on the archive.
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Error {
    fn damaged(error: impl ToString) -> Self {
        Self::Damaged(crate::text::excerpt(&error.to_string()))
    }

    fn refused(entry: &Path, reason: impl Into<String>) -> Self {
        Self::Refused { entry: crate::text::excerpt(&entry.to_string_lossy()), reason: reason.into() }
    }

    pub fn about(self, archive: &str) -> crate::error::Error {
        let message = format!("`{archive}` is refused: {self}");
        match self {
            Self::Disk(error) => error.into(),
            Self::Refused { .. } => crate::error::Error::failed(Cause::UNSAFE_ARCHIVE, message),
            Self::Damaged(_) | Self::UnknownFormat => crate::error::Error::failed(Cause::BAD_ARCHIVE, message),
            Self::Digest { .. } => crate::error::Error::unsupplied(Cause::CHECKSUM_MISMATCH, message),
        }
    }
}

pub struct Unpacked {
    pub sha256: Sha256,
    pub inventory: Inventory,
}

pub fn unpack_file(archive: &Path, expected: Option<Sha256>, into: &Path) -> Result<Unpacked, Error> {
    unpack(fs_err::File::open(archive)?, archive, expected, into)
}

/// Unpacks `stream` into the empty folder `into`, which the caller must discard on any error. `file` holds the same
/// bytes once the stream has ended; a zip is read from there, as its index comes last.
pub fn unpack(stream: impl Read + Send, file: &Path, expected: Option<Sha256>, into: &Path) -> Result<Unpacked, Error> {
    let tree = Tree::new(into);
    let (streamed, mut source) = std::thread::scope(|scope| {
        let (packed, reading) = pipe::read_ahead(scope, Hashing { stream, hasher: Hasher::default(), error: None })?;
        io::Result::Ok((unpack_unless_zip(packed, &tree), pipe::join(reading)))
    })?;
    // A wrong hash explains any damage, so it is worth reading on to learn it.
    let format = match (streamed, expected) {
        (Err(Error::Disk(error)), _) => return Err(error.into()),
        (Err(error), None) => return Err(source.error.map_or(error, Error::Disk)),
        (streamed, _) => streamed,
    };
    if let Some(error) = source.error.take() {
        return Err(error.into());
    }
    io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut source), &mut io::sink())?;
    let actual = source.hasher.finish();
    if let Some(expected) = expected.filter(|expected| *expected != actual) {
        return Err(Error::Digest { expected, actual });
    }
    if format? == Format::Zip {
        zipfile::unpack(file, &tree)?;
    }
    Ok(Unpacked { sha256: actual, inventory: tree.finish()? })
}

fn unpack_unless_zip(mut packed: pipe::Pipe, tree: &Tree) -> Result<Format, Error> {
    let format = Format::sniff(&mut packed)?;
    let inflater: Box<dyn Read + Send> = match format {
        Format::Zip => return Ok(format),
        Format::Tar => Box::new(packed),
        Format::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        Format::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
    };
    std::thread::scope(|scope| tarball::unpack(pipe::read_ahead(scope, inflater)?.0, tree))?;
    Ok(format)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Gzip,
    Zstd,
    Tar,
    Zip,
}

impl Format {
    fn sniff(stream: &mut impl BufRead) -> Result<Self, Error> {
        match stream.fill_buf().map_err(Error::damaged)? {
            [0x1F, 0x8B, ..] => Ok(Self::Gzip),
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Ok(Self::Zstd),
            [b'P', b'K', 3 | 5, ..] => Ok(Self::Zip),
            head if head.get(257..262) == Some(b"ustar") => Ok(Self::Tar),
            _ => Err(Error::UnknownFormat),
        }
    }
}

/// Hashes the very bytes that are unpacked, and keeps the stream's own failure apart from damage in them.
struct Hashing<R> {
    stream: R,
    hasher: Hasher,
    error: Option<io::Error>,
}

impl<R: Read> Read for Hashing<R> {
    /// Fills `buffer` unless the stream ends, so that the first read holds enough to tell the format.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.stream.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) => {
                    self.error = Some(io::Error::new(error.kind(), error.to_string()));
                    return Err(error);
                }
            }
        }
        self.hasher.update(&buffer[..filled]);
        Ok(filled)
    }
}
