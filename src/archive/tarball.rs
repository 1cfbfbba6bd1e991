//! Feeds a tar stream to the entry policy.

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use tar::EntryType;

use super::Error;
use super::tree::Tree;

/// The `tar` crate holds long names and PAX records in memory, so what may come between two files is bounded.
const HEADER_ALLOWANCE: u64 = 256 << 10;
const TRAILER_ALLOWANCE: u64 = 64 << 20;

pub fn unpack(stream: impl Read, tree: &Tree) -> Result<(), Error> {
    let allowance = Cell::new(HEADER_ALLOWANCE);
    let mut archive = tar::Archive::new(Rationed { stream, allowance: &allowance });
    for entry in archive.entries().map_err(Error::damaged)? {
        let mut entry = entry.map_err(Error::damaged)?;
        let name = entry.path().map_err(Error::damaged)?.into_owned();
        let target = entry.link_name().map_err(Error::damaged)?.unwrap_or_default().into_owned();
        let is_sparse = entry.header().entry_type() != EntryType::XGlobalHeader
            && (entry.pax_extensions().map_err(Error::damaged)?.into_iter().flatten().flatten())
                .any(|record| record.key_bytes().starts_with(b"GNU.sparse."));
        match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous if !is_sparse => {
                let size = entry.size();
                let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
                allowance.set(size);
                let buffer = size.clamp(1, 256 << 10) as usize;
                tree.file(&name, size, executable, &mut BufReader::with_capacity(buffer, &mut entry))?;
            }
            EntryType::Directory => tree.folder(&name)?,
            EntryType::Symlink => tree.symlink(&name, &target)?,
            EntryType::Link => tree.hard_link(&name, &target)?,
            // `git archive` notes the commit in one. It counts as an entry, or they could go on for ever.
            EntryType::XGlobalHeader => tree.folder(".".as_ref())?,
            _ => return Err(Error::refused(&name, "is a device, pipe or sparse file")),
        }
        allowance.set(HEADER_ALLOWANCE);
    }
    // The compressor's own checksum comes last.
    allowance.set(TRAILER_ALLOWANCE);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(Error::damaged)?;
    Ok(())
}

struct Rationed<'a, R> {
    stream: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header or the padding is past the size limit"))?);
        Ok(count)
    }
}
