//! HTTP: small documents, and large downloads that resume.

mod client;
mod download;
mod failure;
mod journal;
mod pace;

use std::fmt;
use std::path::PathBuf;

pub use client::{Client, Network, local_client, loopback_client};
pub use download::{Download, download};
pub use failure::FetchError;
pub use reqwest::Url;

use crate::error::{Error, Hint, Problem, Result};

/// Where a file can be had. A mirror may be a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Web(Url),
    File(PathBuf),
}

impl Location {
    /// Reads what the user gave for `setting`.
    pub fn parse(text: &str, setting: &str) -> Result<Self> {
        let text = text.trim();
        let wrong = || Error::usage(Problem::NotFolderOrAddress { setting: setting.into() }).hint(Hint::CorrectSetting);
        if !text.contains("://") {
            // A mistyped address must not be taken for a folder, and so be shown and stored with its login.
            let has_login = text.split_once('@').is_some_and(|(login, _)| login.contains(':') || !login.contains('/'));
            if (has_login || text.starts_with("http:") || text.starts_with("https:"))
                && !std::path::Path::new(text).exists()
            {
                return Err(wrong());
            }
            return std::path::absolute(text).map(Self::File).map_err(|_| wrong());
        }
        require_escaped_login(text, setting)?;
        match Url::parse(text).map_err(|_| wrong())? {
            url if url.scheme() == "file" => url.to_file_path().map(Self::File).map_err(|()| wrong()),
            url if ["http", "https"].contains(&url.scheme()) => Ok(Self::Web(url)),
            _ => Err(wrong()),
        }
    }

    /// Appends `/`-separated names.
    #[must_use]
    pub fn join(&self, path: &str) -> Self {
        match self {
            Self::File(folder) => Self::File(folder.join(path)),
            Self::Web(url) => Self::Web(join(url, path)),
        }
    }

    /// Whether what comes from here could be altered on the way.
    pub fn is_exposed(&self) -> bool {
        matches!(self, Self::Web(url) if url.scheme() == "http" && !is_loopback(url))
    }
}

/// Leaves out the login and the query, where secrets live.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Web(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}

/// Refuses an address whose password would be read as its host or its path, and so be shown and stored.
pub fn require_escaped_login(address: &str, setting: &str) -> Result<()> {
    if crate::text::has_unescaped_login(address) {
        let problem = Problem::UnescapedLogin { setting: setting.into() };
        return Err(Error::usage(problem).hint(Hint::EscapeLogin));
    }
    Ok(())
}

/// The address in `variable`, or else the service's own.
pub fn service_address(variable: &str, default: &str) -> Result<Url> {
    let given = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    let location = Location::parse(given.as_deref().unwrap_or(default), variable)?;
    match &location {
        Location::Web(url) if !location.is_exposed() => Ok(url.clone()),
        _ => Err(Error::usage(Problem::NeedsHttps { variable: variable.into() })),
    }
}

pub fn join(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    url
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}
