//! What this process inherited that can make a sound program fail.

use std::fmt;

use rustix::process::{Resource, getrlimit};

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::text;

/// Each limit with its `ulimit` flag, the value under which it is tight, and the one under which gfxup itself cannot
/// work. GPU runtimes reserve terabytes of address space, so any limit on that is tight.
const WATCHED: [(Resource, char, u64, u64); 6] = [
    (Resource::Nofile, 'n', 64, 16),
    (Resource::As, 'v', u64::MAX, 128 << 20),
    (Resource::Data, 'd', u64::MAX, 96 << 20),
    (Resource::Stack, 's', 1 << 20, 0),
    (Resource::Nproc, 'u', 256, 0),
    (Resource::Cpu, 't', 600, 0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub flag: char,
    pub value: u64,
}

impl Limit {
    /// The first that is tight enough to explain a failure.
    pub fn tight() -> Option<Self> {
        Self::under(|(_, _, tight, _)| *tight)
    }

    fn under(threshold: fn(&(Resource, char, u64, u64)) -> u64) -> Option<Self> {
        WATCHED.iter().find_map(|watched| {
            let value = getrlimit(watched.0).current.filter(|value| *value < threshold(watched))?;
            Some(Self { flag: watched.1, value })
        })
    }

    /// Whether it can also keep gfxup from reading a build's files.
    pub fn hampers_reading(self) -> bool {
        self.flag == 'n'
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = if "vds".contains(self.flag) { text::size(self.value) } else { self.value.to_string() };
        write!(f, "`ulimit -{}` allows only {value}", self.flag)
    }
}

/// Refuses heavy work under a limit that would stop it halfway.
pub fn require_room() -> Result<()> {
    Limit::under(|(.., least)| *least).map_or(Ok(()), |limit| {
        Err(Error::needs_user(Cause::RESOURCE_LIMIT, Problem::LimitTooTight { limit: limit.to_string() })
            .hint(Hint::RaiseLimit))
    })
}

/// Undoes an ignored SIGCHLD, under which no child's exit status can be had, and fits the allocator to `ulimit -v`.
pub fn adapt_to_parent() {
    // SAFETY: restoring a signal's default action involves no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    #[cfg(target_env = "gnu")]
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: this only sets a number. glibc would reserve 64 MiB for each thread.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
