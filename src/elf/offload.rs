//! The clang offload bundles in a `.hip_fatbin` section: one for each source file, plain or compressed.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::integer;

const PLAIN_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const MOST_ENTRIES: u64 = 1024;
const LONGEST_ID: u64 = 256;
const MOST_BUNDLES: usize = 100_000;
/// How much is inflated, in all, just to find where version 1 bundles end.
const INFLATE_BUDGET: u64 = 8 << 30;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct DeviceCode {
    /// The distinct lists of targets, each with the number of bundles that hold exactly it.
    pub groups: Vec<(Vec<TargetId>, usize)>,
    /// Why the walk stopped before the end of the section.
    pub unread: Option<String>,
}

/// What follows the triple in an entry's id: `gfx90a:xnack-`, `gfx11-generic`, `amdgcnspirv`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId(pub String);

impl TargetId {
    pub fn processor(&self) -> &str {
        self.0.split(':').next().unwrap_or_default()
    }

    /// Whether the code demands `feature` on or off; `None` if it runs either way.
    pub fn feature(&self, feature: &str) -> Option<bool> {
        self.0.split(':').skip(1).find_map(|stated| stated.strip_prefix(feature)).map(|sign| sign == "+")
    }
}

pub fn read(file: impl Read + Seek, section: Range<u64>) -> DeviceCode {
    let mut code = DeviceCode::default();
    code.unread = walk(&mut BufReader::new(file), section, &mut code.groups).err().map(|error| error.to_string());
    code
}

/// Goes from size to size, since the magic can also occur inside code.
fn walk(
    file: &mut (impl BufRead + Seek),
    section: Range<u64>,
    groups: &mut Vec<(Vec<TargetId>, usize)>,
) -> io::Result<()> {
    let mut position = section.start;
    let mut budget = INFLATE_BUDGET;
    for _ in 0..MOST_BUNDLES {
        file.seek(SeekFrom::Start(position))?;
        let mut rest = file.by_ref().take(section.end.saturating_sub(position));
        if !skip_zeros(&mut rest)? {
            return Ok(());
        }
        let available = rest.limit();
        let magic = bytes(&mut rest, 4)?;
        let (targets, length) = if magic == COMPRESSED_MAGIC {
            let (targets, length) = compressed(&mut rest, &mut budget)?;
            (targets, length.unwrap_or(available - rest.limit()))
        } else {
            plain(&mut magic.as_slice().chain(&mut rest))?
        };
        if length > available {
            return Err(invalid("a bundle runs past the end of its section"));
        }
        position = section.end - available + length;
        match groups.iter().position(|(known, _)| *known == targets) {
            Some(index) => groups[index].1 += 1,
            None if targets.is_empty() => {}
            None if groups.len() >= 64 => return Err(invalid("the bundles differ too much to be real")),
            None => groups.push((targets, 1)),
        }
    }
    Err(invalid("there are too many bundles"))
}

/// Passes the padding between bundles, and tells whether anything follows it.
fn skip_zeros(section: &mut io::Take<impl BufRead>) -> io::Result<bool> {
    while section.limit() > 0 {
        let buffer = section.fill_buf()?;
        let length = buffer.len();
        let zeros = buffer.iter().take_while(|byte| **byte == 0).count();
        if length == 0 {
            return Err(invalid("the file ends inside the section"));
        }
        section.consume(zeros);
        if zeros < length {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The device targets of a plain bundle, and its length.
fn plain(bundle: &mut dyn Read) -> io::Result<(Vec<TargetId>, u64)> {
    if bytes(bundle, 24)? != PLAIN_MAGIC {
        return Err(invalid("a bundle is in an unknown format"));
    }
    let count = field(bundle, 8)?;
    if count > MOST_ENTRIES {
        return Err(invalid("a bundle has too many entries"));
    }
    let mut targets = Vec::new();
    let mut header = 32;
    let mut end = 0;
    for _ in 0..count {
        let offset = field(bundle, 8)?;
        let size = field(bundle, 8)?;
        let id_length = field(bundle, 8)?;
        if id_length > LONGEST_ID {
            return Err(invalid("a bundle entry has an overlong id"));
        }
        let id = String::from_utf8_lossy(&bytes(bundle, id_length as usize)?).into_owned();
        header += 24 + id_length;
        end = offset.saturating_add(size).max(end);
        if !id.starts_with("host-") && size > 0 {
            let start = id.find("-gfx").or_else(|| id.find("-amdgcnspirv"));
            let start = start.ok_or_else(|| invalid("a bundle entry is for an unknown kind of target"))?;
            targets.push(TargetId(id[start + 1..].to_owned()));
        }
    }
    targets.sort();
    Ok((targets, end.max(header)))
}

/// Reads on from after the magic. Only the table at the start is inflated, unless the length is not stated.
fn compressed(bundle: &mut impl BufRead, budget: &mut u64) -> io::Result<(Vec<TargetId>, Option<u64>)> {
    let version = field(bundle, 2)?;
    let method = field(bundle, 2)?;
    let (length, rest_of_header) = match version {
        1 => (None, 12),
        2 => (Some(field(bundle, 4)?), 12),
        3 => (Some(field(bundle, 8)?), 16),
        _ => return Err(invalid(&format!("compressed bundles of version {version} are unknown"))),
    };
    bytes(bundle, rest_of_header)?;
    if length.is_some_and(|length| length < 24) {
        return Err(invalid("a compressed bundle is shorter than its header"));
    }
    let mut inflated: Box<dyn Read> = match method {
        0 => Box::new(flate2::bufread::ZlibDecoder::new(bundle)),
        1 => Box::new(zstd::Decoder::with_buffer(bundle)?.single_frame()),
        _ => return Err(invalid(&format!("compression method {method} is unknown"))),
    };
    let (targets, _) = plain(&mut inflated)?;
    if length.is_none() {
        *budget -= io::copy(&mut inflated.take(*budget), &mut io::sink())?;
        if *budget == 0 {
            return Err(invalid("the compressed bundles are too large"));
        }
    }
    Ok((targets, length))
}

fn bytes(reader: &mut (impl Read + ?Sized), count: usize) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; count];
    reader.read_exact(&mut buffer)?;
    Ok(buffer)
}

fn field(reader: &mut (impl Read + ?Sized), width: usize) -> io::Result<u64> {
    Ok(integer(&bytes(reader, width)?, 0, width).unwrap_or_default())
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
