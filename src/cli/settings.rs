//! Turns raw flags into settings.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::args::{Hardware, Release, Source};
use crate::digest::Sha256;
use crate::domain::choices::{Choices, Provider, SourceChoice};
use crate::error::{Error, Result};
use crate::fetch::Location;
use crate::manifests::publishers::{FORK, Publisher};
use crate::publisher::{self, pinned};
use crate::store::config::Config;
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
    crate::fetch::require_escaped_login(value, "--source")?;
    if let Some((url, number)) = pull_request(value) {
        return Ok(SourceChoice::Git { url: url.into(), reference: Some(format!("refs/pull/{number}/head")) });
    }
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
        () => Err(Error::usage("`--source` is not a source tree, an archive or a git address")
            .hint("give a path, or `URL#REF`")),
    }
}

/// The repository and the number in an address such as `https://github.com/OWNER/REPO/pull/123/files`.
fn pull_request(url: &str) -> Option<(&str, u64)> {
    let (repository, rest) =
        url.split(['#', '?']).next()?.rsplit_once("/pull/").filter(|(repository, _)| repository.contains("://"))?;
    Some((repository, rest.split(['/', '.']).next()?.parse().ok()?))
}

pub fn provider(value: &OsStr, sha256: Option<Sha256>, config: &Config) -> Result<Provider> {
    let mut names = publisher::names();
    names.extend(config.publishers.iter().map(|publisher| publisher.name.as_str()));
    let given = value.to_string_lossy();
    let repo =
        given.split_at_checked(FORK.len()).filter(|(start, _)| start.eq_ignore_ascii_case(FORK)).map(|(_, repo)| repo);
    match (names.iter().find(|name| value.eq_ignore_ascii_case(name)), sha256) {
        (_, Some(sha256)) if given.contains("://") => {
            Location::parse(&given, "--from").map(|_| Provider::Address(given.trim().into(), sha256))
        }
        (_, Some(sha256)) if Path::new(value).is_file() => {
            Ok(Provider::Address(existing(value.as_ref(), "the archive")?.to_string_lossy().into(), sha256))
        }
        (_, Some(_)) => Err(Error::usage("`--sha256` goes with an archive or its address in `--from`")),
        (Some(name), _) => Ok(Provider::Publisher((*name).into())),
        _ if Path::new(value).exists() => existing(value.as_ref(), "the build").map(Provider::Path),
        _ if given.contains("://") => Err(Error::usage("an archive's address needs its hash")
            .hint("add `--sha256 HASH`; for a fork's releases, use `--from github:OWNER/REPO`")),
        _ => repo
            .and_then(|repo| Publisher::fork(&format!("{FORK}{repo}")))
            .map(|fork| Provider::Publisher(fork.name))
            .ok_or_else(|| {
                Error::usage(format!("`{}` is neither a publisher nor a file or folder", text::excerpt(&given)))
                    .hint(format!("give a path, `{FORK}OWNER/REPO`, or one of {}", text::list(&names)))
            }),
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
    pub fn choices(&self, hardware: &Hardware, sha256: Option<Sha256>, config: &Config) -> Result<Choices> {
        Ok(Choices {
            backend: hardware.backend.named(),
            gfx: hardware.targets(),
            from: self.from.as_deref().map(|from| provider(from, sha256, config)).transpose()?,
            tag: self.tag.clone().filter(|tag| tag.as_str() != "latest"),
            mirror: self.source.location(None)?.map(|mirror| mirror.to_string()),
            ..Choices::default()
        })
    }
}

impl Hardware {
    pub fn targets(&self) -> Vec<crate::gfx::Gfx> {
        super::values::all_targets(&self.gfx)
    }
}
