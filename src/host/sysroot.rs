//! The root under which host facts are read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Error, Hint, Problem, Result};
use crate::manifests::name_matches;
use crate::text;

#[derive(Clone)]
pub struct Sysroot {
    root: PathBuf,
    /// Where each folder was found, so that a launcher follows its links only once.
    folders: Arc<Mutex<HashMap<PathBuf, PathBuf>>>,
}

impl Default for Sysroot {
    fn default() -> Self {
        Self::at("/".into())
    }
}

impl Sysroot {
    pub fn from_env() -> Result<Self> {
        let Some(given) = std::env::var_os("GFXUP_SYSROOT").filter(|value| !value.is_empty()) else {
            return Ok(Self::default());
        };
        Path::new(&given).canonicalize().ok().filter(|root| root.is_dir()).map(Self::at).ok_or_else(|| {
            Error::usage(Problem::SysrootNotFolder { given: given.clone().into() }).hint(Hint::UnsetSysroot)
        })
    }

    fn at(root: PathBuf) -> Self {
        Self { root, folders: Arc::default() }
    }

    pub fn is_real(&self) -> bool {
        self.root == Path::new("/")
    }

    /// Returns `None` for the real root.
    pub fn folder(&self) -> Option<&Path> {
        (!self.is_real()).then_some(&self.root)
    }

    /// Where the host's `path` is for us. Links, absolute ones too, are followed without leaving the root.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.is_real() {
            return self.root.join(path);
        }
        let (Some(folder), Some(name)) = (path.as_ref().parent(), path.as_ref().file_name()) else {
            return self.follow(self.root.clone(), path.as_ref());
        };
        let folders = || self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let known = folders().get(folder).cloned();
        let reached = known.unwrap_or_else(|| {
            let found = self.locate(folder);
            folders().insert(folder.into(), found.clone());
            found
        });
        self.follow(reached, name.as_ref())
    }

    fn follow(&self, mut reached: PathBuf, rest: &Path) -> PathBuf {
        let mut ahead = parts_last_first(rest);
        let mut hops = 0;
        while let Some(part) = ahead.pop() {
            if part == ".." {
                if reached != self.root {
                    reached.pop();
                }
                continue;
            }
            reached.push(part);
            if let (Ok(target), 0..40) = (reached.read_link(), hops) {
                hops += 1;
                reached.pop();
                if target.is_absolute() {
                    reached.clone_from(&self.root);
                }
                ahead.extend(parts_last_first(target.strip_prefix(&self.root).unwrap_or(&target)));
            }
        }
        reached
    }

    /// The host's own name for a path that `locate` gave.
    pub fn host_path(&self, located: &Path) -> PathBuf {
        Path::new("/").join(located.strip_prefix(&self.root).unwrap_or(located))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path).exists()
    }

    /// The trimmed text of a file. An empty one counts as unreadable.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        // Room for a whole sysfs file, which then takes one read.
        let mut bytes = Vec::with_capacity(8 << 10);
        std::fs::File::open(self.locate(path)).ok()?.take(8 << 20).read_to_end(&mut bytes).ok()?;
        Some(text::decode(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The names in a folder, with numbers in numeric order.
    pub fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = std::fs::read_dir(self.locate(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_by_cached_key(|name| (text::numbers(name), name.clone()));
        names
    }

    /// The host paths that match `pattern`, whose last name may end in `*`.
    pub fn glob(&self, pattern: impl AsRef<Path>) -> Vec<PathBuf> {
        let (Some(folder), Some(name)) = (pattern.as_ref().parent(), pattern.as_ref().file_name()) else {
            return vec![];
        };
        let matching = self.list(folder).into_iter().filter(|found| name_matches(&name.to_string_lossy(), found));
        matching.map(|found| folder.join(found)).collect()
    }
}

fn parts_last_first(path: &Path) -> Vec<OsString> {
    let parts = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    parts.rev().map(|part| part.as_os_str().to_owned()).collect()
}
