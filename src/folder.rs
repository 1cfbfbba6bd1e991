//! One folder's entries, where a folder that cannot be read is as good as empty.

use std::path::Path;

/// Sorted.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub fn delete_where(folder: &Path, is_ours: impl Fn(&str) -> bool) {
    names(folder).iter().filter(|name| is_ours(name)).for_each(|name| delete(&folder.join(name)));
}

/// What cannot be deleted now is tried again by the next run.
pub fn delete(path: &Path) {
    let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
}

/// The bytes that are free on the disk that `path` is on, or would be on. `None` if that disk tells no size.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().find_map(|existing| rustix::fs::statvfs(existing).ok())?;
    (disk.f_blocks > 0).then_some(disk.f_bavail * disk.f_frsize)
}
