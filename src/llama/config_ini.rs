//! llama.cpp's `config.ini` files, which apply before any flag. A router's presets have the same form.

use std::path::{Path, PathBuf};

use super::setting::{Setting, Source};
use crate::host::Sysroot;
use crate::process::Account;
use crate::text;

/// The file's path below `/etc`, or below a user's configuration folder.
pub const IN_FOLDER: &str = "llama.cpp/config.ini";

/// The keys that apply to every start, the system's first.
pub fn read(user_file: Option<&Path>, reader: Option<&Account>) -> Vec<Setting> {
    let system = system_files().into_iter().flat_map(|path| read_file(&path, Source::SystemFile, reader));
    system.chain(user_file.into_iter().flat_map(|path| read_file(path, Source::UserFile, reader))).collect()
}

/// llama.cpp reads the real one even where the host's facts come from another root.
pub fn system_files() -> Vec<PathBuf> {
    let real = Path::new("/etc").join(IN_FOLDER);
    let mut paths = vec![Sysroot::from_env().unwrap_or_default().locate(&real), real];
    paths.dedup();
    paths.retain(|path| path.is_file());
    paths
}

/// The keys under `[*]`, and then those above the first section, which outrank them.
pub fn read_file(path: &Path, source: Source, reader: Option<&Account>) -> Vec<Setting> {
    let sections = sections(path, source, reader);
    let keys = |wanted: &'static str| {
        sections.iter().filter(move |(name, _)| name == wanted).flat_map(|(_, keys)| keys.clone())
    };
    keys("*").chain(keys("default")).collect()
}

/// A file that cannot be read has none. The keys above the first header are those of `default`.
/// `reader` is the user whose line names the file, if that is someone else.
pub fn sections(path: &Path, source: Source, reader: Option<&Account>) -> Vec<(String, Vec<Setting>)> {
    let read = || std::fs::read(path).ok();
    let content = match reader {
        _ if !path.is_file() => None,
        Some(reader) => reader.with_its_rights(read).flatten(),
        None => read(),
    };
    let mut sections = vec![("default".to_owned(), Vec::new())];
    for line in text::decode(&content.unwrap_or_default()).lines() {
        let line = line.split([';', '#']).next().unwrap_or_default().trim();
        if let Some(header) = line.strip_prefix('[') {
            sections.push((header.trim_end_matches(']').trim().into(), Vec::new()));
        } else if let (Some((key, value)), Some((_, keys))) = (line.split_once('='), sections.last_mut()) {
            // A key that was pasted on a line of its own often ends in `=`, and is no name to quote.
            let key = if value.chars().all(|c| c == '=') && !line.contains(' ') { line } else { key.trim() };
            keys.push(Setting::new(source, key, vec![value.trim().into()]));
        }
    }
    sections
}

/// The text of a router's presets, with only the keys that a trial may see and none that loads a model at once.
pub fn presets_loading_nothing(presets: &[(String, Vec<Setting>)]) -> String {
    let section = |(name, keys): &(String, Vec<Setting>)| {
        let kept = keys.iter().filter(|key| key.name != "load-on-startup" && key.name != "version");
        let kept = kept.filter_map(|key| key.storable("/".as_ref()));
        let lines = text::join(kept.map(|key| format!("{} = {}\n", key.name, key.values.concat())), "");
        if lines.is_empty() && name == "default" { lines } else { format!("[{name}]\n{lines}") }
    };
    text::join(presets.iter().map(section), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_line_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), "api-key: hunter2==\napi-key hunter2=\nhunter2==\nHunter2x=\nnew-key = 1").unwrap();
        let names = text::list(read_file(file.path(), Source::UserFile, None).iter().map(|key| &key.name));
        assert!(!names.contains("unter2") && names.contains("new-key"), "{names}");
    }

    #[test]
    fn only_the_keys_for_every_model_apply() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), "\u{FEFF}c = 8 ; eight\r\n\r\n[*]\nlog-file = a#b\n[chat]\nc = 2").unwrap();
        let keys = read_file(file.path(), Source::UserFile, None);
        assert!(keys.len() == 2 && keys[0].is("--log-file") && keys[1].is("--ctx-size"));
        assert_eq!([keys[0].value(), keys[1].value()], [Some("a"), Some("8")]);
    }
}
