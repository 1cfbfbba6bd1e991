//! Which parts of a download have arrived. The copy on disk lets the next run resume.
//!
//! It is written after the bytes it counts and never flushed: at worst the hash fails and the download starts again.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// What one request asks for.
pub const SEGMENT: u64 = 16 << 20;

const MAGIC: &[u8; 8] = b"gfxpart1";
/// The magic, the total size, then the server's validator padded with zeros. A count for each segment follows.
const HEADER: usize = 256;

pub struct Journal {
    file: std::fs::File,
    pub total: Option<u64>,
    /// A strong ETag or a date, for `If-Range`.
    pub validator: Option<String>,
    /// For each segment, how many bytes from its start are there.
    arrived: Vec<u64>,
}

impl Journal {
    /// `present` is the length of the partial file, which nothing can have arrived beyond.
    pub fn open(path: &Path, present: u64) -> io::Result<Self> {
        let file = fs_err::OpenOptions::new().write(true).create(true).truncate(false).open(path)?.into_parts().0;
        let mut journal = Self { file, total: None, validator: None, arrived: Vec::new() };
        let bytes = fs_err::read(path)?;
        if let Some((header, counts)) = bytes.split_at_checked(HEADER).filter(|(header, _)| header.starts_with(MAGIC)) {
            let numbers =
                |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect::<Vec<_>>();
            journal.total = numbers(&header[8..16]).pop().filter(|total| *total > 0);
            let validator = String::from_utf8_lossy(&header[16..]).trim_end_matches('\0').to_owned();
            journal.validator = Some(validator).filter(|validator| !validator.is_empty());
            let counts = numbers(counts).into_iter().zip(0..);
            journal.arrived =
                counts.map(|(count, at)| count.min(SEGMENT).min(present.saturating_sub(at * SEGMENT))).collect();
        } else {
            journal.file.set_len(0)?;
        }
        Ok(journal)
    }

    pub fn describe(&mut self, total: Option<u64>, validator: Option<String>) -> io::Result<()> {
        self.total = total;
        self.validator = validator.filter(|validator| validator.len() <= HEADER - 16);
        let validator = self.validator.as_deref().unwrap_or_default();
        let mut header = [MAGIC, &total.unwrap_or(0).to_le_bytes(), validator.as_bytes()].concat();
        header.resize(HEADER, 0);
        self.file.write_all_at(&header, 0)
    }

    /// Notes bytes that lie within one segment and follow what it had.
    pub fn record(&mut self, bytes: Range<u64>) -> io::Result<()> {
        let segment = (bytes.start / SEGMENT) as usize;
        self.arrived.resize(self.arrived.len().max(segment + 1), 0);
        self.arrived[segment] = self.arrived[segment].max(bytes.end - segment as u64 * SEGMENT);
        self.file.write_all_at(&self.arrived[segment].to_le_bytes(), (HEADER + segment * 8) as u64)
    }

    /// What `segment` still lacks.
    pub fn missing(&self, segment: u64) -> Range<u64> {
        let start = segment * SEGMENT;
        start + self.arrived.get(segment as usize).unwrap_or(&0)..(start + SEGMENT).min(self.total.unwrap_or(u64::MAX))
    }

    /// How far the file can be read from `position` on.
    pub fn readable_until(&self, position: u64) -> u64 {
        self.missing(position / SEGMENT).start.min(self.total.unwrap_or(u64::MAX))
    }

    pub fn arrived(&self) -> u64 {
        self.arrived.iter().sum()
    }
}
