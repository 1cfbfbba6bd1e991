//! `config.toml`, the user's own file in the store. gfxup only reads it.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::error::{Error, Hint, Problem, Result};
use crate::manifests::publishers::Publisher;
use crate::publisher;
use crate::publisher::edited::Edited;
use crate::systemd::Unit;

const NAME: &str = "config.toml";
const LARGEST: u64 = 1 << 20;

#[derive(Default)]
pub struct Config {
    pub publishers: Vec<Publisher>,
    pub service: Option<Unit>,
    /// A program and its arguments.
    pub notify: Vec<String>,
    /// After this many minutes of waiting, the timer stops a server that is still busy.
    pub stop_busy_after: Option<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, rename = "publisher")]
    publishers: Vec<Spanned<Publisher>>,
    /// The launchers read these two for themselves.
    #[serde(rename = "strict")]
    _strict: Option<bool>,
    #[serde(rename = "learn")]
    _learn: Option<bool>,
    service: Option<Unit>,
    #[serde(default)]
    notify: Vec<String>,
    stop_busy_after: Option<u16>,
}

impl Config {
    pub fn read(store: &Path) -> Result<Self> {
        with_file(store, Self::parse)
    }

    /// Reads one plain setting, for what must work whatever else is in the file. Each line is read alone, so that a
    /// mistake in another does not change it.
    pub fn setting<T: DeserializeOwned>(store: &Path, key: &str) -> Result<Option<T>> {
        with_file(store, |content| {
            let mut top = content.lines().take_while(|line| !line.trim_start().starts_with('['));
            Ok(top.find_map(|line| toml::from_str::<toml::Table>(line).ok()?.remove(key)?.try_into().ok()))
        })
    }

    pub fn parse(content: &Edited) -> Result<Self> {
        let file: File = content.parse()?;
        let mut publishers: Vec<Publisher> = Vec::new();
        for table in file.publishers {
            let start = table.span().start;
            let listed = table.into_inner();
            for pattern in listed.patterns() {
                let why = |error: regex::Error| {
                    format!(
                        "this is no regular expression: {}",
                        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
                    )
                };
                pattern.compile("b1").map_err(|error| content.wrong(pattern.0.span().start, &why(error)))?;
            }
            let listed = listed.completed();
            let is_taken = publisher::names()
                .into_iter()
                .chain([publisher::LOCAL])
                .chain(publishers.iter().map(|other| other.name.as_str()))
                .any(|name| name == listed.name);
            if is_taken {
                return Err(content.wrong(start, &format!("there is a publisher called `{}` already", listed.name)));
            }
            publishers.push(listed);
        }
        Ok(Self { publishers, service: file.service, notify: file.notify, stop_busy_after: file.stop_busy_after })
    }
}

fn with_file<T: Default>(store: &Path, read: impl FnOnce(&Edited) -> Result<T>) -> Result<T> {
    let path = store.join(NAME);
    let mut bytes = Vec::new();
    if !path.is_file() {
        return Ok(T::default());
    }
    if fs_err::File::open(&path)?.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(Error::usage(Problem::FileTooLarge { path, largest: LARGEST }).hint(Hint::CorrectConfig));
    }
    read(&Edited::new(&bytes, &path.to_string_lossy()))
        .map_err(|error| Error { hints: vec![Hint::CorrectConfig], ..error })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_gets_its_line_and_cause() {
        for (content, expected) in [
            ("strict = true\nstrikt = 1", "line 2: unknown field `strikt`"),
            ("notify = 'curl -H \"key\"'", "line 1: invalid type: string, expected a sequence"),
            ("\n[[publisher]]\nrepo = 'nobody'", "line 3: expected OWNER/REPO"),
            ("[[publisher]]\nrepo = 'a/b'\ntag = '('", "line 3: this is no regular expression"),
            ("\n[[publisher]]\nname = 'Unsloth'\nrepo = 'a/b'", "line 2: there is a publisher called `unsloth`"),
        ] {
            let message = Config::parse(&Edited::new(content.as_bytes(), "config")).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
