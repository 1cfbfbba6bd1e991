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

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::seeded;

    fn string(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }

    /// A file with a list of words and tensors of these sizes, and where its last tensor starts.
    fn file(words: &[String], sizes: &[u64]) -> (Vec<u8>, usize) {
        let counts = [sizes.len() as u64, 1].map(u64::to_le_bytes).concat();
        let mut bytes = [&b"GGUF\x03\0\0\0"[..], &counts, &string("words"), b"\x09\0\0\0\x08\0\0\0"].concat();
        bytes.extend((words.len() as u64).to_le_bytes().into_iter().chain(words.iter().flat_map(|word| string(word))));
        let mut offset = 0u64;
        for size in sizes {
            bytes.extend(
                [&string("tensor")[..], &[1, 0, 0, 0], &size.to_le_bytes(), &[0; 4], &offset.to_le_bytes()].concat(),
            );
            offset += size;
        }
        let last = bytes.len() + (offset - sizes[sizes.len() - 1]) as usize;
        bytes.resize(bytes.len() + offset as usize, 0);
        (bytes, last)
    }

    #[test]
    fn a_real_model_is_whole() {
        let model = zstd::decode_all(&include_bytes!("../../assets/probe.gguf.zst")[..]).unwrap();
        assert_eq!(defect(Cursor::new(&model)), None);
        assert!(defect(Cursor::new(&model[..model.len() / 2])).is_some());
    }

    proptest! {
        #![proptest_config(seeded::cases(400))]

        #[test]
        fn a_file_is_called_cut_exactly_when_it_ends_before_its_last_tensor(
            words in prop::collection::vec("[a-z]{0,9}", 0..9),
            sizes in prop::collection::vec(1..200u64, 1..5),
            cut: Index,
        ) {
            let (bytes, last) = file(&words, &sizes);
            let length = cut.index(bytes.len() + 1);
            prop_assert_eq!(defect(Cursor::new(&bytes[..length])).is_some(), length <= last);
        }
    }
}
