//! Reads the head of a model file.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::{ARRAY, MAGIC, STRING};

const LONGEST_NAME: u64 = 256;
const MOST_KEYS: u64 = 4096;

/// The keys of the model's architecture, without its name in front, less those that are a count of 0.
pub fn keys(file: impl Read + Seek) -> Option<BTreeSet<String>> {
    let mut header = Header { reader: BufReader::new(file), left: i64::MAX as u64 };
    header.bytes().ok().filter(|magic| magic == MAGIC)?;
    let (mut architecture, mut found) = (None, Vec::<String>::new());
    for _ in 0..header.counts().ok()?.1.min(MOST_KEYS) {
        let key = header.name().ok()?;
        // Converters write the vocabulary last, and stepping over it would take a launcher milliseconds.
        if key == "tokenizer.ggml.tokens" && found.iter().any(|key| key.ends_with(".block_count")) {
            break;
        }
        match header.kind().ok()? {
            (STRING, 1) if key == "general.architecture" => architecture = Some(header.name().ok()?),
            (4 | 5, 1) => found.extend((header.small().ok()? > 0).then_some(key)),
            (kind, count) => {
                header.skip_values(kind, count).ok()?;
                found.push(key);
            }
        }
    }
    let prefix = architecture? + ".";
    Some(found.iter().filter_map(|key| key.strip_prefix(&prefix)).map(str::to_owned).collect())
}

/// What is wrong with the file, if that is certain. A cut inside its last tensor goes unnoticed.
pub fn defect(mut file: impl Read + Seek) -> Option<&'static str> {
    let length = file.seek(SeekFrom::End(0)).ok()?;
    file.rewind().ok()?;
    let mut header = Header { reader: BufReader::new(file), left: length };
    if header.bytes().ok() != Some(*MAGIC) {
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
    /// Of tensors and of settings.
    fn counts(&mut self) -> io::Result<(u64, u64)> {
        if !(2..=3).contains(&self.small()?) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok((self.large()?, self.large()?))
    }

    /// The type of a setting's values, and how many there are.
    fn kind(&mut self) -> io::Result<(u32, u64)> {
        Ok(match self.small()? {
            ARRAY => (self.small()?, self.large()?),
            kind => (kind, 1),
        })
    }

    fn name(&mut self) -> io::Result<String> {
        let length = Some(self.large()?).filter(|length| *length <= LONGEST_NAME).ok_or(io::ErrorKind::InvalidData)?;
        self.left = self.left.saturating_sub(length);
        io::read_to_string(self.reader.by_ref().take(length))
    }

    fn last_tensor_offset(&mut self) -> io::Result<Option<u64>> {
        let (tensors, settings) = self.counts()?;
        for _ in 0..settings {
            self.skip_values(STRING, 1)?;
            let (kind, count) = self.kind()?;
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
    use crate::llama::gguf::{Tensor, Value, Writer};
    use crate::seeded;

    /// A file with a list of words and tensors of these sizes, and where its last tensor starts.
    fn file(words: &[String], sizes: &[usize]) -> (Vec<u8>, usize) {
        let mut writer = Writer::default();
        writer.set("words", Value::Texts(words));
        writer.set("general.architecture", Value::Text("mine"));
        writer.set("mine.some", Value::Count(1));
        writer.set("mine.none", Value::Count(0));
        sizes
            .iter()
            .for_each(|size| writer.add(Tensor { name: "tensor", shape: &[1], type_id: 0, data: &vec![1; 32 * size] }));
        let bytes = writer.finish();
        let last = bytes.len() - 32 * sizes[sizes.len() - 1];
        (bytes, last)
    }

    #[test]
    fn a_real_model_is_whole() {
        let model = zstd::decode_all(&include_bytes!("../../../assets/probe.gguf.zst")[..]).unwrap();
        assert_eq!(defect(Cursor::new(&model)), None);
        assert!(defect(Cursor::new(&model[..model.len() / 2])).is_some());
    }

    proptest! {
        #![proptest_config(seeded::cases(400))]

        #[test]
        fn a_file_is_called_cut_exactly_when_it_ends_before_its_last_tensor(
            words in prop::collection::vec("[a-z]{0,9}", 0..9),
            sizes in prop::collection::vec(1..6usize, 1..5),
            cut: Index,
        ) {
            let (bytes, last) = file(&words, &sizes);
            let length = cut.index(bytes.len() + 1);
            // The reader does not count the padding before the first tensor.
            prop_assume!(!(last - 32..=last).contains(&length));
            prop_assert_eq!(defect(Cursor::new(&bytes[..length])).is_some(), length < last);
            prop_assert_eq!(keys(Cursor::new(&bytes)), Some(["some".into()].into()));
        }
    }
}
