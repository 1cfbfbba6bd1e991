//! Where the store is.

use std::io;
use std::path::{Path, PathBuf};

use super::Store;
use crate::error::{Error, Hint, Problem, Result};
use crate::process;

/// The loader replaces these wherever they stand in a search path.
const LOADER_WORDS: [&str; 3] = ["ORIGIN", "LIB", "PLATFORM"];

impl Store {
    /// `GFXUP_HOME`, else the store that this binary lives in, else the default.
    pub fn locate() -> Result<Self> {
        let named = std::env::var_os("GFXUP_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let own = || Some(Self::around(&own_path().ok()?)?.home);
        let home = named.map(Self::expand).transpose()?.or_else(own).or_else(default_home);
        let store = Self::at(resolve(&home.ok_or_else(no_home_folder)?)?);
        let problem = match store.home.to_str() {
            Some(text) if !store.exists() && has_loader_word(text) => Problem::HomeHasLoaderWord(store.home),
            Some(text) if !text.contains([':', ';', '\n']) => return store.require_trusted().map(|()| store),
            _ => Problem::HomeHasSeparator(store.home),
        };
        Err(Error::usage(problem).hint(Hint::SetHome))
    }

    /// The store and profile in whose `bin` the program at `path` lies.
    pub fn around(path: &Path) -> Option<Self> {
        let home = path.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
        let profile = || {
            let top = home.parent().filter(|profiles| profiles.ends_with(super::PROFILES))?.parent()?;
            Some(Self::at(top.into()).with_profile(&home.file_name()?.to_str()?.parse().ok()?))
                .filter(|store| store.has_profile() && store.exists())
        };
        profile().or_else(|| Some(Self::at(home.into())).filter(Self::exists))
    }

    /// systemd and Docker pass `~` and `$HOME` on as they are.
    fn expand(given: PathBuf) -> Result<PathBuf> {
        let Some(rest) = ["~", "$HOME", "${HOME}"].iter().find_map(|word| given.strip_prefix(word).ok()) else {
            let is_unexpanded = given.to_string_lossy().starts_with(['~', '$']) && !given.exists();
            let problem = Problem::HomeNotExpanded { given: given.clone() };
            return if is_unexpanded { Err(Error::usage(problem).hint(Hint::SetHome)) } else { Ok(given) };
        };
        let expanded = std::env::home_dir().ok_or_else(no_home_folder)?.join(rest);
        // gfxup 0.1 took it literally, and what it made there stays in use.
        let was_made_literally = Self::at(given.clone()).exists() && !Self::at(expanded.clone()).exists();
        Ok(if was_made_literally { given } else { expanded })
    }
}

fn no_home_folder() -> Error {
    Error::usage(Problem::NoHomeForBuilds).hint(Hint::SetHome)
}

fn has_loader_word(path: &str) -> bool {
    let starts_with = |rest: &str, word: &str| {
        let is_bare = rest
            .strip_prefix(word)
            .is_some_and(|after| !after.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'));
        is_bare || rest.starts_with(&format!("{{{word}}}"))
    };
    path.split('$').skip(1).any(|rest| LOADER_WORDS.iter().any(|word| starts_with(rest, word)))
}

/// The running binary's path, even if an update has since replaced it.
pub fn own_path() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_str().and_then(|text| text.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

pub(super) fn default_home() -> Option<PathBuf> {
    Some(process::xdg_folder("XDG_DATA_HOME", ".local/share")?.join("gfxup"))
}

/// The canonical form of a path that may not exist yet.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = path
        .ancestors()
        .find_map(|existing| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?)));
    Ok(real.unwrap_or(path).components().collect())
}
