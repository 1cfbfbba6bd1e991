//! What a folder holds, file by file, and how it differs from that today.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::digest::Sha256;
use crate::process::pipe::try_map_parallel;

const MOST_LINK_HOPS: usize = 40;

/// Keyed by relative path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory(pub BTreeMap<PathBuf, Content>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    File { hash: FileHash, size: u64, executable: bool },
    Link { target: PathBuf },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileHash {
    /// It is several times quicker than SHA-256 on a CPU without SHA instructions.
    Blake3(blake3::Hash),
    /// Receipts before version 3 list these.
    Sha256(Sha256),
}

/// How one file departs from an inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Change {
    Missing,
    Changed,
    Added,
}

impl Inventory {
    /// Hashes every file below `root`, on all cores. Hard links are read once.
    pub fn scan(root: &Path) -> io::Result<Self> {
        Self::default().rescan(root)
    }

    /// Scans `root`, hashing each file in the way that this inventory did.
    pub fn rescan(&self, root: &Path) -> io::Result<Self> {
        let (mut entries, mut inodes) = (BTreeMap::new(), HashMap::<_, (_, Vec<PathBuf>)>::new());
        for entry in WalkDir::new(root).min_depth(1) {
            let entry = entry?;
            let name = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned();
            let metadata = entry.metadata()?;
            if metadata.is_symlink() {
                entries.insert(name, Content::Link { target: fs_err::read_link(entry.path())? });
            } else if metadata.is_file() {
                inodes.entry((metadata.dev(), metadata.ino())).or_insert((metadata, Vec::new())).1.push(name);
            }
        }
        let mut files: Vec<_> = inodes.into_values().collect();
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.len()));
        for ((metadata, names), hash) in try_map_parallel(&files, |(_, names)| self.hash_again(root, &names[0]))? {
            let file = Content::File { hash, size: metadata.len(), executable: metadata.mode() & 0o100 != 0 };
            entries.extend(names.iter().map(|name| (name.clone(), file.clone())));
        }
        Ok(Self(entries))
    }

    fn hash_again(&self, root: &Path, name: &Path) -> io::Result<FileHash> {
        let file = fs_err::File::open(root.join(name))?;
        Ok(match self.resolve(name) {
            Some(Content::File { hash: FileHash::Sha256(_), .. }) => FileHash::Sha256(Sha256::of_reader(file)?),
            _ => FileHash::Blake3(blake3::Hasher::new().update_reader(file)?.finalize()),
        })
    }

    /// Lists how `now` departs from this inventory. An added library counts, as the loader may take it. A link may have
    /// become a copy of what it led to, as under `cp -L`.
    pub fn differences(&self, now: &Self) -> Vec<(String, Change)> {
        let mut differences = Vec::new();
        for (name, content) in &self.0 {
            let change = match (now.0.get(name), content) {
                (Some(found), _) if found == content => continue,
                (Some(found), Content::Link { .. }) if self.resolve(name) == Some(found) => continue,
                (None, Content::Link { .. }) if now.has_below(name) => continue,
                (None, _) => Change::Missing,
                (Some(_), _) => Change::Changed,
            };
            differences.push((name.display().to_string(), change));
        }
        for (name, content) in &now.0 {
            let is_library = name.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
            if is_library && !self.0.contains_key(name) && self.resolve(name) != Some(content) {
                differences.push((name.display().to_string(), Change::Added));
            }
        }
        differences
    }

    /// Where `name` leads through the links of this inventory; `None` if out of it, or in a circle.
    pub(super) fn follow(&self, name: &Path) -> Option<PathBuf> {
        let mut ahead: Vec<Component> = name.components().rev().collect();
        let mut reached = PathBuf::new();
        let mut hops = 0;
        while let Some(part) = ahead.pop() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if reached.pop() => {}
                Component::Normal(part) => reached.push(part),
                _ => return None,
            }
            if let Some(Content::Link { target }) = self.0.get(&reached) {
                hops += 1;
                if hops > MOST_LINK_HOPS {
                    return None;
                }
                reached.pop();
                ahead.extend(target.components().rev());
            }
        }
        Some(reached)
    }

    pub fn resolve(&self, name: &Path) -> Option<&Content> {
        self.0.get(&self.follow(name)?)
    }

    fn has_below(&self, folder: &Path) -> bool {
        self.0.range(folder.to_owned()..).next().is_some_and(|(name, _)| name.starts_with(folder))
    }

    /// The first file whose loss, size or mode shows a change without its being read.
    pub fn first_visibly_changed(&self, root: &Path) -> Option<&Path> {
        let is_changed = |(name, content): &(&PathBuf, &Content)| match (root.join(name).symlink_metadata(), content) {
            (Ok(now), Content::File { size, executable, .. }) => {
                now.len() != *size || (*executable && now.mode() & 0o100 == 0)
            }
            (now, _) => now.is_err(),
        };
        self.0.iter().find(is_changed).map(|(name, _)| name.as_path())
    }

    /// In bytes, counting identical files once, as they are stored.
    pub fn size(&self) -> u64 {
        let distinct: std::collections::HashSet<_> = self.0.values().collect();
        distinct.iter().map(|content| if let Content::File { size, .. } = content { *size } else { 0 }).sum()
    }

    /// A hash of the whole tree, which stands in for an archive's where there is none.
    pub fn digest(&self) -> Sha256 {
        Sha256::of(crate::text::join(
            self.0.iter().map(|(name, content)| match content {
                Content::File { hash, executable, .. } => format!("{}\0{hash} {executable}", name.display()),
                Content::Link { target } => format!("{}\0-> {}", name.display(), target.display()),
            }),
            "\0",
        ))
    }
}

impl std::fmt::Display for FileHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Blake3(hash) => hash.fmt(f),
            Self::Sha256(hash) => hash.fmt(f),
        }
    }
}
