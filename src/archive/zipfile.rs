//! Feeds a zip file to the entry policy, inflating on all cores.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use super::Error;
use super::tree::{self, Tree};
use crate::process::pipe::try_map_parallel;

const FILE_TYPE: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;

pub fn unpack(path: &Path, tree: &Tree) -> Result<(), Error> {
    let file = fs_err::File::open(path)?;
    let cursor = Cursor { length: file.metadata()?.len(), file: file.file(), position: 0 };
    let mut archive = ZipArchive::new(cursor.clone()).map_err(Error::damaged)?;
    // The `zip` crate keeps only the last of two entries with one name, so the index is counted here.
    match count_index(cursor, archive.central_directory_start()) {
        count if count > tree::MOST_ENTRIES => return Err(tree::too_many("the last".as_ref())),
        count if count > archive.len() => return Err(Error::damaged("two of its entries have the same name")),
        _ => {}
    }
    let mut entries = Vec::new();
    let mut total = 0u64;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(Error::damaged)?;
        total = total.saturating_add(entry.size());
        if total > tree::MOST_BYTES {
            return Err(tree::too_large(String::from_utf8_lossy(entry.name_raw()).as_ref().as_ref()));
        }
        entries.push((std::cmp::Reverse(entry.size()), index));
    }
    entries.sort();
    try_map_parallel(&entries, |(_, index)| unpack_entry(archive.clone(), *index, tree)).map(drop)
}

fn unpack_entry(mut archive: ZipArchive<Cursor>, index: usize, tree: &Tree) -> Result<(), Error> {
    let entry = archive.by_index(index).map_err(Error::damaged)?;
    let name = PathBuf::from(entry.name().map_err(Error::damaged)?.replace('\\', "/"));
    let mode = entry.unix_mode().unwrap_or(0);
    let size = entry.size();
    if entry.is_dir() {
        tree.folder(&name)
    } else if entry.is_symlink() {
        let target = io::read_to_string(entry.take(4096)).map_err(Error::damaged)?;
        tree.symlink(&name, target.as_ref())
    } else if [0, REGULAR].contains(&(mode & FILE_TYPE)) {
        let buffer = size.clamp(1, 256 << 10) as usize;
        tree.file(&name, size, mode & 0o100 != 0, &mut BufReader::with_capacity(buffer, entry))
    } else {
        Err(Error::refused(&name, "is a device or pipe"))
    }
}

fn count_index(mut cursor: Cursor, start: u64) -> usize {
    cursor.position = start;
    let mut header = [0; 46];
    let mut count = 0;
    while count <= tree::MOST_ENTRIES && cursor.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        let name_extra_comment = header[28..34].as_chunks::<2>().0;
        cursor.position += name_extra_comment.iter().map(|length| u64::from(u16::from_le_bytes(*length))).sum::<u64>();
        count += 1;
    }
    count
}

/// A position of its own in a shared file.
#[derive(Clone)]
struct Cursor<'a> {
    file: &'a std::fs::File,
    length: u64,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(delta) => self.length.checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
