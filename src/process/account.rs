//! Users: this process's own, and another as whom root runs what that user wrote.

use std::ffi::CString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{self, Gid, Group, Uid, User};
use serde::{Deserialize, Serialize};

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The folder that an XDG variable names for this process's user, or else `in_home`.
pub fn xdg_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    named.or_else(|| Some(std::env::home_dir()?.join(in_home)))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    /// The primary group comes first.
    groups: Vec<u32>,
}

impl Account {
    /// One that the user database does not know gets only the group of its own number.
    pub fn of(uid: u32) -> Self {
        let known = |user: User| {
            let all = unistd::getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
            Some([user.gid].into_iter().chain(all).map(Gid::as_raw).collect())
        };
        Self { uid, groups: User::from_uid(uid.into()).ok().flatten().and_then(known).unwrap_or(vec![uid]) }
    }

    /// `groups` start with the primary one.
    pub fn with_groups(uid: u32, groups: Vec<u32>) -> Self {
        Self { uid, groups }
    }

    pub fn own() -> Self {
        Self::of(Uid::effective().as_raw())
    }

    /// By name or by number.
    pub fn named(user: &str) -> Option<Self> {
        let by_name = || Some(User::from_name(user).ok()??.uid.as_raw());
        user.parse().ok().or_else(by_name).map(Self::of)
    }

    /// Adds the groups that there are of these names or numbers.
    #[must_use]
    pub fn in_groups<'a>(mut self, groups: impl IntoIterator<Item = &'a str>) -> Self {
        self.groups.extend(groups.into_iter().filter_map(group_id));
        self
    }

    pub fn groups(&self) -> &[u32] {
        &self.groups
    }

    pub fn primary_group(&self) -> u32 {
        self.groups.first().copied().unwrap_or(self.uid)
    }

    pub fn name(&self) -> String {
        self.entry().map_or(self.uid.to_string(), |user| user.name)
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.entry().map(|user| user.dir)
    }

    /// Whether this process can become it, and is someone else.
    pub fn is_to_be_taken(&self) -> bool {
        is_root() && self.uid != 0
    }

    /// Lets it use a folder that was made for it. The folder itself comes last, as its owner could swap what is inside.
    pub fn give(&self, folder: &Path) -> io::Result<()> {
        let mut entries = walkdir::WalkDir::new(folder).contents_first(true).into_iter();
        entries.try_for_each(|entry| std::os::unix::fs::lchown(entry?.path(), Some(self.uid), None))
    }

    pub fn apply(&self, command: &mut Command) {
        let uid = Uid::from(self.uid);
        let groups = Vec::from_iter(self.groups.iter().copied().map(Gid::from));
        let primary = groups.first().copied().unwrap_or(self.uid.into());
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                Ok(unistd::setgroups(&groups)
                    .and_then(|()| unistd::setgid(primary))
                    .and_then(|()| unistd::setuid(uid))?)
            });
        }
    }

    /// Runs `read` with this user's rights to files, so that root never opens a file merely because a user named it.
    /// Returns `None` if those rights could not be taken.
    pub fn with_its_rights<T: Send>(&self, read: impl FnOnce() -> T + Send) -> Option<T> {
        if !self.is_to_be_taken() {
            return Some(read());
        }
        // These calls change only the calling thread, which ends with the reading.
        let on_own_thread = || {
            let groups: Vec<_> = self.groups.iter().copied().map(rustix::process::Gid::from_raw).collect();
            rustix::thread::set_thread_groups(&groups).ok()?;
            unistd::setfsgid(Gid::from(*self.groups.first()?));
            unistd::setfsuid(self.uid.into());
            // The call reports no error, but a second one returns what the first one set.
            (unistd::setfsuid(self.uid.into()).as_raw() == self.uid).then(read)
        };
        std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, on_own_thread).ok()?.join().ok()?)
    }

    /// Whether it may run a program or enter a folder. Asking as that user takes in every folder above, and ACLs.
    pub fn may_use(&self, path: &Path) -> bool {
        let mut command = super::without_secrets("/bin/sh");
        self.apply(command.args(["-c", r#"test -x "$0""#]).arg(path));
        super::output_of(&mut command).is_some()
    }

    fn entry(&self) -> Option<User> {
        User::from_uid(self.uid.into()).ok()?
    }
}

pub fn group_id(group: &str) -> Option<u32> {
    group.parse().ok().or_else(|| Some(Group::from_name(group).ok()??.gid.as_raw()))
}
