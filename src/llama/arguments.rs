//! Reads a llama.cpp command line as llama.cpp does.

use std::ffi::OsString;

/// What follows the last of `flags`. llama.cpp reads `_` in a long flag as `-`.
pub fn flag_value(arguments: &[OsString], flags: &[impl AsRef<str>]) -> Option<String> {
    let word = |index: usize| arguments.get(index).map(|word| word.to_string_lossy()).unwrap_or_default();
    (0..arguments.len()).rev().find_map(|index| {
        let argument = word(index);
        let (name, attached) = argument.split_once('=').map_or((&*argument, None), |(name, value)| (name, Some(value)));
        let name = name.replace('_', "-");
        flags
            .iter()
            .any(|flag| flag.as_ref() == name)
            .then(|| attached.map_or_else(|| word(index + 1).into(), str::to_owned))
    })
}

/// `arguments` less each of `flags` and the value that it takes.
pub fn without_flags(arguments: &[OsString], flags: &[&str]) -> Vec<OsString> {
    let (mut kept, mut words) = (Vec::new(), arguments.iter());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().replace('_', "-");
        match text.split_once('=') {
            Some((name, _)) if flags.contains(&name) => {}
            None if flags.contains(&text.as_str()) => _ = words.next(),
            _ => kept.push(word.clone()),
        }
    }
    kept
}
