//! Whether a model file is surely not a whole GGUF file. A cut inside its last tensor goes unnoticed.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// What is wrong with the file, if that is certain.
pub fn defect(mut file: impl Read + Seek) -> Option<&'static str> {
    let length = file.seek(SeekFrom::End(0)).ok()?;
    file.rewind().ok()?;
    let mut header = Header { reader: BufReader::new(file), left: length };
    if header.bytes().ok() != Some(*b"GGUF") {
        return Some("does not start with GGUF");
    }
    let is_cut = match header.last_tensor_offset() {
        Ok(offset) => offset.is_some_and(|offset| offset >= header.left),
        Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
    };
    is_cut.then_some("ends before its own data does")
}

struct Header<R> {
    reader: BufReader<R>,
    left: u64,
}

impl<R: Read + Seek> Header<R> {
    fn last_tensor_offset(&mut self) -> io::Result<Option<u64>> {
        if !(2..=3).contains(&self.small()?) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (tensors, settings) = (self.large()?, self.large()?);
        for _ in 0..settings {
            self.skip_values(STRING, 1)?;
            let (kind, count) = match self.small()? {
                ARRAY => (self.small()?, self.large()?),
                kind => (kind, 1),
            };
            self.skip_values(kind, count)?;
        }
        (0..tensors).try_fold(None, |last, _| {
            self.skip_values(STRING, 1)?;
            let dimensions_and_type = u64::from(self.small()?) * 8 + 4;
            self.skip(dimensions_and_type)?;
            Ok(last.max(Some(self.large()?)))
        })
    }

    fn skip_values(&mut self, kind: u32, count: u64) -> io::Result<()> {
        let width = match kind {
            STRING => return (0..count).try_for_each(|_| self.large().and_then(|length| self.skip(length))),
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        self.skip(count.saturating_mul(width))
    }

    fn skip(&mut self, count: u64) -> io::Result<()> {
        self.left = self.left.checked_sub(count).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.reader.seek_relative(count.cast_signed())
    }

    fn small(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn large(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        self.left = self.left.saturating_sub(N as u64);
        Ok(bytes)
    }
}
