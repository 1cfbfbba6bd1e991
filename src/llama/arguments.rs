//! Reads a llama.cpp command line as llama.cpp does.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::manifests::flags::{FLAGS, Group};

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
pub fn without_flags(arguments: &[OsString], flags: &[String]) -> Vec<OsString> {
    let is_listed = |name: &str| flags.iter().any(|flag| flag == name);
    let (mut kept, mut words) = (Vec::new(), arguments.iter());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().replace('_', "-");
        match text.split_once('=') {
            Some((name, _)) if is_listed(name) => {}
            None if is_listed(&text) => _ = words.next(),
            _ => kept.push(word.clone()),
        }
    }
    kept
}

pub fn without_group(arguments: &[OsString], group: &Group) -> Vec<OsString> {
    let mut kept = without_flags(arguments, &group.values);
    kept.retain(|word| !group.switches.contains(&word.to_string_lossy().replace('_', "-")));
    kept
}

pub fn model_file(arguments: &[OsString]) -> Option<PathBuf> {
    // Beside a download, it only says where that is to go.
    flag_value(arguments, &["-m", "--model"])
        .filter(|_| flag_value(arguments, &FLAGS.models).is_none())
        .map(PathBuf::from)
}

pub fn asks_for_no_gpu(arguments: &[OsString]) -> bool {
    let is = |flags: &[&str], value: &str| {
        flag_value(arguments, flags).is_some_and(|given| given.eq_ignore_ascii_case(value))
    };
    is(&["-ngl", "--gpu-layers", "--n-gpu-layers"], "0") || is(&["-dev", "--device"], "none")
}
