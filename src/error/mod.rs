//! Why gfxup could not do its job, and whose fault that is.

mod cause;
mod hint;
mod problem;

use std::io;

use serde::{Deserialize, Serialize};

pub use cause::Cause;
pub use hint::Hint;
pub use problem::{Problem, ReleaseFile, ReleaseSource};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blame {
    /// The build itself, which would fail the same way again.
    Build,
    /// What a publisher or a mirror serves today: no file, no hash or other bytes.
    Supplier,
    Network,
    /// This machine as it is now: its disk, memory, permissions, packages or GPU.
    Machine,
    /// What the user typed or wrote.
    Input,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Error {
    pub blame: Blame,
    pub cause: Cause,
    pub problem: Box<Problem>,
    pub hints: Vec<Hint>,
}

impl Error {
    pub fn new(blame: Blame, cause: Cause, problem: impl Into<Problem>) -> Self {
        Self { blame, cause, problem: Box::new(problem.into()), hints: Vec::new() }
    }

    pub fn failed(cause: Cause, problem: impl Into<Problem>) -> Self {
        Self::new(Blame::Build, cause, problem)
    }

    pub fn unsupplied(cause: Cause, problem: impl Into<Problem>) -> Self {
        Self::new(Blame::Supplier, cause, problem)
    }

    pub fn network(problem: impl Into<Problem>) -> Self {
        Self::new(Blame::Network, Cause::NETWORK, problem)
    }

    pub fn usage(problem: impl Into<Problem>) -> Self {
        Self::new(Blame::Input, Cause::BAD_INPUT, problem)
    }

    pub fn needs_user(cause: Cause, problem: impl Into<Problem>) -> Self {
        Self::new(Blame::Machine, cause, problem)
    }

    pub fn disk_full(problem: impl Into<Problem>) -> Self {
        Self::needs_user(Cause::DISK_FULL, problem).hint(Hint::FreeDiskSpace)
    }

    /// Refuses a file whose format version this release does not know, rather than misread or overwrite it.
    pub fn newer_format(place: impl ToString, version: impl ToString) -> Self {
        let problem = Problem::NewerFormat { place: place.to_string(), version: version.to_string() };
        Self::needs_user(Cause::UNSUPPORTED_FORMAT, problem).hint(Hint::UpdateGfxup)
    }

    /// Replaces the problem with one that is made from it, and keeps the blame, the cause and the hints.
    #[must_use]
    pub fn map_problem<P: Into<Problem>>(self, change: impl FnOnce(Box<Problem>) -> P) -> Self {
        Self { problem: Box::new(change(self.problem).into()), ..self }
    }

    /// Whether it speaks against one candidate, so that another may do.
    pub fn is_candidates_fault(&self) -> bool {
        matches!(self.blame, Blame::Build | Blame::Supplier)
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<Hint>) -> Self {
        self.hints([hint.into()])
    }

    #[must_use]
    pub fn hints(mut self, hints: impl IntoIterator<Item = Hint>) -> Self {
        self.hints.extend(hints);
        self
    }
}

/// `fs_err` has already put the operation and the path into the message.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{
            FileTooLarge, OutOfMemory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull, WouldBlock,
        };
        let message = error.to_string();
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::disk_full(message),
            PermissionDenied | ReadOnlyFilesystem => {
                Self::needs_user(Cause::FILESYSTEM, message).hint(Hint::GrantAccess)
            }
            OutOfMemory | WouldBlock => Self::needs_user(Cause::RESOURCE_LIMIT, message).hint(Hint::RaiseLimit),
            // Only `fs_err`'s message keeps the number of an error that has no kind of its own.
            _ if [libc::EMFILE, libc::ENFILE]
                .iter()
                .any(|number| message.contains(&format!("(os error {number})"))) =>
            {
                Self::needs_user(Cause::RESOURCE_LIMIT, message).hint(Hint::RaiseLimit)
            }
            _ => Self::needs_user(Cause::FILESYSTEM, message).hint(Hint::CheckPath),
        }
    }
}
