//! Writes reproducible tar streams: sorted, and free of times and owners.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use tar::{EntryType, Header};

use super::{Content, Inventory};

/// Writes the files of `inventory`, read from `root`, and then the `extra` ones, which replace any of their name.
pub fn pack<W: Write>(root: &Path, inventory: &Inventory, extra: &[(&Path, &[u8])], out: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(out);
    let mut first_copies = HashMap::new();
    for (name, content) in inventory.0.iter().filter(|(name, _)| extra.iter().all(|(other, _)| other != name)) {
        let first = *first_copies.entry(content).or_insert(name);
        match content {
            Content::Link { target } => archive.append_link(&mut header(EntryType::Symlink, 0, true), name, target)?,
            Content::File { executable, .. } if first != name => {
                archive.append_link(&mut header(EntryType::Link, 0, *executable), name, first)?;
            }
            Content::File { size, executable, .. } => {
                let file = fs_err::File::open(root.join(name))?;
                archive.append_data(&mut header(EntryType::Regular, *size, *executable), name, file)?;
            }
        }
    }
    for (name, bytes) in extra {
        let mut header = header(EntryType::Regular, bytes.len() as u64, bytes.starts_with(b"\x7fELF"));
        archive.append_data(&mut header, name, *bytes)?;
    }
    archive.into_inner()
}

fn header(kind: EntryType, size: u64, executable: bool) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if executable { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
