//! Reads a llama.cpp command line as llama.cpp does.

use std::ffi::OsStr;

/// What follows the last of `flags`.
pub fn flag_value(arguments: &[impl AsRef<OsStr>], flags: &[impl AsRef<str>]) -> Option<String> {
    flag_values(arguments, flags).next_back()
}

/// What follows each of `flags`. llama.cpp reads `_` in a long flag as `-`.
pub fn flag_values(
    arguments: &[impl AsRef<OsStr>],
    flags: &[impl AsRef<str>],
) -> impl DoubleEndedIterator<Item = String> {
    let word = |index: usize| arguments.get(index).map(|word| word.as_ref().to_string_lossy()).unwrap_or_default();
    (0..arguments.len()).filter_map(move |index| {
        let argument = word(index);
        let (name, attached) = argument.split_once('=').map_or((&*argument, None), |(name, value)| (name, Some(value)));
        let name = name.replace('_', "-");
        flags
            .iter()
            .any(|flag| flag.as_ref() == name)
            .then(|| attached.map_or_else(|| word(index + 1).into(), str::to_owned))
    })
}

/// The tool that a program acts as, and how many arguments say so: `llama serve` is `llama-server`.
pub fn tool_of(program: &str, arguments: &[impl AsRef<OsStr>]) -> (String, usize) {
    match arguments.first().map(|word| word.as_ref().to_string_lossy()).filter(|_| program == "llama").as_deref() {
        Some("serve" | "server") => (super::SERVER.into(), 1),
        Some(word) if !word.starts_with('-') => (format!("llama-{word}"), 1),
        _ => (program.into(), 0),
    }
}
