//! Keeps outside text as text in a unit file.

use std::collections::BTreeMap;
use std::path::Path;

use regex::{Captures, Regex};

use crate::error::{Error, Problem, Result};
use crate::text;

/// These words start a program whose path systemd cannot spell.
const SHELL: [&str; 3] = ["/bin/sh", "-c", r#"exec "$0" "$@""#];

/// The value of `ExecStart=` and its kin.
pub fn command(words: &[String]) -> String {
    // systemd has no way to escape these in a program's own path.
    let needs_shell = words.first().is_some_and(|program| program.contains(['$', '"', '\'', '\\']));
    let shell = SHELL.map(String::from).into_iter().filter(|_| needs_shell);
    text::join(shell.chain(words.iter().cloned()).map(|word| quoted(&word)), " ")
}

/// The same for a person to read, with quotes only where they are needed.
pub fn readable_command(words: &[String]) -> String {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:,=+".contains(c));
    text::join(words.iter().map(|word| if is_plain(word) { word.clone() } else { quoted(word) }), " ")
}

/// The words of a value that `command` wrote, or that the owner has since edited with ordinary quoting.
pub fn read_command(value: &str) -> Option<Vec<String>> {
    let escape = Regex::new(r"\\\\|\\x([0-7][0-9a-f])|%%|\$\$").ok()?;
    let unescaped = escape.replace_all(value, |found: &Captures| match found.get(1) {
        Some(code) => u8::from_str_radix(code.as_str(), 16).map(char::from).unwrap_or_default().to_string(),
        // A pair of backslashes is left for the splitting to read.
        None if &found[0] == "\\\\" => found[0].to_owned(),
        None => found[0][1..].to_owned(),
    });
    let words = shlex::split(&unescaped)?;
    let through_shell = words.iter().take(SHELL.len()).eq(SHELL);
    Some(words[if through_shell { SHELL.len() } else { 0 }..].into())
}

/// The variables of a file that `variables` wrote.
pub fn read_variables(content: &str) -> Option<BTreeMap<String, String>> {
    let split = |word: &String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    shlex::split(content)?.iter().map(split).collect()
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

/// A path as the whole value of a setting that takes no quotes.
pub fn plain(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control)).map(|text| text.replace('%', "%%"));
    text.ok_or_else(|| Error::usage(Problem::PathUnfitForUnit { path: text::excerpt(&path.to_string_lossy()) }))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::cases(300))]

        #[test]
        fn what_is_written_reads_back(words in prop::collection::vec(r#"[ax0%$"'`#\\ \n]{0,8}"#, 1..4)) {
            prop_assert_eq!(read_command(&command(&words)), Some(words.clone()));
            let named: BTreeMap<_, _> = (0..).map(|number| format!("V{number}")).zip(words).collect();
            prop_assert_eq!(read_variables(&format!("# it's a heading\n{}", variables(&named))), Some(named));
        }
    }
}
