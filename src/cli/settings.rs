//! Turns raw flags into settings.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::args::{Hardware, Release, Source};
use crate::choices::{Choices, Provider, SourceChoice};
use crate::error::{Error, Result};
use crate::fetch::Location;
use crate::publisher::{self, pinned};
use crate::text;

/// The absolute form of a path that must exist and, since it may be written down, be text.
pub fn existing(path: &Path, what: &str) -> Result<PathBuf> {
    let wrong = |why: String| Error::usage(format!("{what} `{}` {why}", path.display())).hint("check the path");
    let metadata = path.metadata().map_err(|error| wrong(format!("cannot be read: {error}")))?;
    if !metadata.is_file() && !metadata.is_dir() {
        return Err(wrong("is neither a file nor a folder".into()));
    }
    Some(std::path::absolute(path)?)
        .filter(|path| path.to_str().is_some())
        .ok_or_else(|| wrong("has a name that is not UTF-8".into()))
}

pub fn lock_file(path: &Path) -> Result<pinned::Pinned> {
    let bytes = fs_err::read(path)
        .map_err(|error| Error::usage(error.to_string()).hint("check the path, or write the file with `gfxup lock`"))?;
    let locked = pinned::parse(&bytes, &path.to_string_lossy())?;
    if locked.assets.is_empty() {
        return Err(
            Error::usage(format!("`{}` pins no build", path.display())).hint("write it again with `gfxup lock`")
        );
    }
    Ok(locked)
}

pub fn source(value: Option<&str>) -> Result<SourceChoice> {
    let Some(value) = value else { return Ok(SourceChoice::Release) };
    let (place, reference) =
        value.rsplit_once('#').map_or((value, None), |(place, reference)| (place, Some(reference)));
    let reference = reference.filter(|reference| !reference.is_empty()).map(str::to_owned);
    match () {
        () if Path::new(value).exists() => existing(value.as_ref(), "the source").map(SourceChoice::Path),
        () if Path::new(place).is_dir() => Ok(SourceChoice::Git {
            url: format!("file://{}", existing(place.as_ref(), "the source")?.display()),
            reference,
        }),
        () if place.contains("://") || place.starts_with("git@") => {
            Ok(SourceChoice::Git { url: place.into(), reference })
        }
        () => Err(Error::usage(format!("`{value}` is not a source tree, an archive or a git address"))
            .hint("give a path, or `URL#REF`")),
    }
}

fn provider(value: &OsStr) -> Result<Provider> {
    let names = publisher::names();
    match names.iter().find(|name| value.eq_ignore_ascii_case(name)) {
        Some(name) => Ok(Provider::Publisher((*name).into())),
        None if Path::new(value).exists() => existing(value.as_ref(), "the build").map(Provider::Path),
        None => Err(Error::usage(format!("`{}` is neither a publisher nor a file or folder", value.display()))
            .hint(format!("give a path, or one of {}", text::list(names)))),
    }
}

impl Source {
    /// The mirror that was named, else the `remembered` one.
    pub fn location(&self, remembered: Option<&str>) -> Result<Option<Location>> {
        let named = self.mirror.as_deref().filter(|mirror| !mirror.trim().is_empty());
        named.or(remembered).map(|mirror| Location::parse(mirror, "--mirror")).transpose()
    }
}

impl Release {
    pub fn choices(&self, hardware: &Hardware) -> Result<Choices> {
        Ok(Choices {
            backend: hardware.backend.named(),
            gfx: hardware.targets(),
            from: self.from.as_deref().map(provider).transpose()?,
            tag: self.tag.clone(),
            mirror: self.source.location(None)?.map(|mirror| mirror.to_string()),
            ..Choices::default()
        })
    }
}

impl Hardware {
    pub fn targets(&self) -> Vec<crate::gfx::Gfx> {
        self.gfx.iter().copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
