//! TOML that people have edited: read as they saved it, with errors that name the line.

use serde::de::DeserializeOwned;

use crate::error::{Error, Hint, Problem, Result};
use crate::text;

pub struct Edited<'a> {
    content: String,
    place: &'a str,
}

impl<'a> Edited<'a> {
    pub fn new(bytes: &[u8], place: &'a str) -> Self {
        let lower_key = |line: &str| {
            let (key, rest) = line.split_at(line.find(['=', '"', '\'', '#']).unwrap_or(line.len()));
            key.to_ascii_lowercase() + rest
        };
        Self { content: text::decode(bytes).split_inclusive('\n').map(lower_key).collect(), place }
    }

    pub fn lines(&self) -> std::str::Lines<'_> {
        self.content.lines()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.content).map_err(|error| {
            let span = error.span().unwrap_or_default();
            self.wrong(span.start, &without_value(error.message()))
        })
    }

    /// `offset` is in bytes.
    pub fn wrong(&self, offset: usize, why: &str) -> Error {
        let line = self.content.get(..offset).unwrap_or_default().matches('\n').count() + 1;
        Error::usage(Problem::WrongLine {
            place: self.place.to_string(),
            line,
            reason: text::excerpt(&text::without_logins(why)),
        })
        .hint(Hint::CorrectLine)
    }
}

/// The parser quotes a value of the wrong type, as in `invalid type: string "curl -H key"`, and that may be a secret.
fn without_value(message: &str) -> String {
    match (message.split_once(" \""), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => message.into(),
    }
}
