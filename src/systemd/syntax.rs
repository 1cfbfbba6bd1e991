//! Keeps outside text as text in a unit file.

use std::path::Path;

use crate::error::{Error, Result};
use crate::text;

/// The value of `ExecStart=` and its kin.
pub fn command(words: &[String]) -> String {
    // systemd has no way to escape these in a program's own path.
    let needs_shell = words.first().is_some_and(|program| program.contains(['$', '"', '\'', '\\']));
    let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(String::from).into_iter().filter(|_| needs_shell);
    text::join(shell.chain(words.iter().cloned()).map(|word| quoted(&word)), " ")
}

/// The value of `WorkingDirectory=`, which cannot be quoted.
pub fn folder(path: &Path) -> Result<String> {
    // A final space or backslash would be lost.
    Ok(format!("{}/.", plain(path)?))
}

/// The value of `EnvironmentFile=`, which is a pattern.
pub fn file(path: &Path) -> Result<String> {
    Ok(plain(path)?.chars().flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c])).collect())
}

/// The content of an environment file.
pub fn variables<'a>(all: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let escaped = |value: &String| {
        value.chars().flat_map(|c| "\"\\$`".contains(c).then_some('\\').into_iter().chain([c])).collect::<String>()
    };
    text::join(all.into_iter().map(|(name, value)| format!("{name}=\"{}\"\n", escaped(value))), "")
}

fn plain(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control)).map(|text| text.replace('%', "%%"));
    text.ok_or_else(|| Error::usage(format!("a unit file cannot name `{}`", text::excerpt(&path.to_string_lossy()))))
}

fn quoted(word: &str) -> String {
    let escaped = |c: char| match c {
        '%' | '$' => format!("{c}{c}"),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", c as u32),
        _ => c.to_string(),
    };
    format!("\"{}\"", word.chars().map(escaped).collect::<String>())
}
