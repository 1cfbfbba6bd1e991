//! Which files root may run or obey: those that no other user can change or replace.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Finds the file, or a folder above it, through which a user other than root could change what `path` names.
pub fn open_to_others(path: &Path) -> Option<PathBuf> {
    for step in path.ancestors() {
        let Ok(file) = step.symlink_metadata() else { continue };
        if file.is_symlink() {
            if file.uid() != 0 {
                return Some(step.into());
            }
            if let Some(weak) = step.canonicalize().ok().and_then(|target| open_to_others(&target)) {
                return Some(weak);
            }
            continue;
        }
        // In a sticky folder such as `/tmp`, others can add files but cannot replace root's.
        let is_sticky_parent = step != path && file.uid() == 0 && file.mode() & libc::S_ISVTX != 0;
        if !is_sticky_parent && others_can_write(step, &file) {
            return Some(step.into());
        }
    }
    None
}

/// Whether this process may run `path` or do what it says. Anyone but root may trust whom they like.
pub fn is_trusted(path: &Path) -> bool {
    !super::is_root() || open_to_others(path).is_none()
}

/// Looks at one file or folder alone, and not at the folders above it.
pub fn others_can_write(path: &Path, file: &Metadata) -> bool {
    if file.uid() != 0 || file.mode() & libc::S_IWOTH != 0 {
        return true;
    }
    // With an access control list, the group's bits stand for every user and group that it names.
    let has_list = || rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0; 0]).is_ok();
    file.mode() & libc::S_IWGRP != 0 && (file.gid() != 0 || has_list())
}
