//! The paths of this machine that a command line names, and that a container must be given to run it.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use super::settings::Settings;
use super::{config_ini, gguf};
use crate::manifests::flags::FLAGS;
use crate::manifests::name_matches;

/// A mount over one of these would hide the image's own system.
const SYSTEM_FOLDERS: [&str; 14] = [
    "/",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr",
    "/usr/bin",
    "/usr/lib",
    "/usr/local",
    "/usr/local/bin",
    "/etc",
    "/opt",
    "/app",
    "/var",
];
const MOST_LINKS: usize = 8;

/// Whether a variable points at this machine's drivers or libraries, of which an image has its own.
pub fn names_host_software(name: &str) -> bool {
    FLAGS.variables.host_software.iter().any(|pattern| name_matches(pattern, name))
}

/// The files and folders that a server with these settings may read.
pub fn inputs(settings: &Settings) -> Vec<PathBuf> {
    let mut words: Vec<_> = settings.all.iter().flat_map(|setting| setting.values.clone()).collect();
    words.extend(settings.preset_lines().into_iter().flat_map(|(_, words)| words));
    let mut paths = existing(&words, &settings.folder);
    paths.extend(caches(settings));
    paths.extend(settings.files());
    paths.extend(settings.user_file.clone());
    paths.push(Path::new("/etc").join(config_ini::IN_FOLDER));
    mountable(paths)
}

/// The paths that a tool with these arguments may read or write. A file that is yet to be written needs its folder.
pub fn for_tool(arguments: &[String], settings: &Settings) -> Vec<PathBuf> {
    let mut paths = existing(arguments, &settings.folder);
    for word in arguments.iter().filter(|word| looks_like_file(word)) {
        let path = normalised(&settings.folder.join(word));
        if !path.exists() {
            paths.extend(path.parent().map(Path::to_owned));
        }
    }
    if settings.would_download() {
        for cache in caches(settings) {
            let _ = std::fs::create_dir_all(cache);
        }
    }
    paths.extend(inputs(settings));
    mountable(paths)
}

/// A router offers the models in the cache too.
fn caches(settings: &Settings) -> Vec<PathBuf> {
    let is_router = settings.served().is_some() && !settings.names_model();
    if settings.would_download() || is_router {
        settings.hub.iter().chain(&settings.cache).cloned().collect()
    } else {
        Vec::new()
    }
}

/// A word may be a list of paths, or a path with a scale.
fn existing(words: &[String], folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for word in words.iter().filter(|word| !word.starts_with('-')) {
        for item in word.split([',', ':']).chain([word.as_str()]).filter(|item| !item.is_empty()) {
            paths.extend(gguf::parts(&folder.join(item)));
        }
    }
    paths
}

fn looks_like_file(word: &str) -> bool {
    let extension = Path::new(word).extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let has_extension = extension.starts_with(char::is_alphabetic) && extension.chars().all(char::is_alphanumeric);
    !word.starts_with('-') && (has_extension || word.starts_with(['/', '.']))
}

/// Leaves out what is not there and what lies in another of the folders. A link in such a folder needs its target.
fn mountable(paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut mounts: Vec<PathBuf> = Vec::new();
    let paths = paths.iter().map(|path| normalised(path)).filter(|path| path.is_file() || path.is_dir());
    for mut path in paths.filter(|path| !is_system(path)).sorted_by_key(|path| path.components().count()) {
        for _ in 0..MOST_LINKS {
            let Some(holder) = mounts.iter().find(|mount| path.starts_with(mount)) else {
                mounts.push(path);
                break;
            };
            match through_first_link(holder, &path) {
                Some(target) => path = target,
                None => break,
            }
        }
    }
    mounts
}

/// Follows the first symbolic link on the way from `holder` down to `path`, if there is one.
fn through_first_link(holder: &Path, path: &Path) -> Option<PathBuf> {
    let link = path.ancestors().take_while(|above| *above != holder).filter(|above| above.is_symlink()).last()?;
    let target = link.parent()?.join(link.read_link().ok()?);
    Some(normalised(&target.join(path.strip_prefix(link).ok()?)))
}

fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path == Path::new(folder))
        || ["/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
        || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}

/// Resolves `..` by the names alone, as the path in the container has none of this machine's links.
fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            result.pop();
        } else {
            result.push(part);
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llama::Line;

    #[test]
    fn a_tool_gets_its_files_the_folder_of_its_output_and_the_targets_of_links() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for folder in ["work/out", "models", "disk"] {
            std::fs::create_dir_all(root.join(folder)).unwrap();
        }
        for file in ["work/a-00001-of-00002.gguf", "work/a-00002-of-00002.gguf", "work/private", "disk/b.gguf"] {
            std::fs::write(root.join(file), "").unwrap();
        }
        std::os::unix::fs::symlink("../disk/b.gguf", root.join("models/b.gguf")).unwrap();
        let line = "-m a-00001-of-00002.gguf --models-dir ../models --log-file out/log.txt --api-prefix /v1 --path /";
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let variables = [("HOME".to_owned(), "/nowhere".to_owned())].into();
        let paths = for_tool(&words, &Line::new(&words, &variables, &root.join("work")).settings());
        let found = paths.iter().filter_map(|path| path.strip_prefix(root).ok()?.to_str()).sorted().join(" ");
        assert_eq!(found, "disk/b.gguf models work/a-00001-of-00002.gguf work/a-00002-of-00002.gguf work/out");
        assert!(!paths.contains(&"/".into()));
    }
}
