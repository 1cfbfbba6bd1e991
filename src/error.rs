//! Why gfxup could not do its job. A broken build is not an error but a finding in a report.

use std::io;

use crate::cause::Cause;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The documented exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    NotWorking = 1,
    Usage = 2,
    NeedsUser = 3,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub exit: Exit,
    pub cause: Cause,
    pub message: String,
    /// Steps that can change the outcome.
    pub instructions: Vec<String>,
}

impl Error {
    pub fn failed(cause: Cause, message: impl Into<String>) -> Self {
        Self { exit: Exit::NotWorking, cause, message: message.into(), instructions: Vec::new() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, ..Self::failed(Cause::BAD_INPUT, message) }
    }

    pub fn needs_user(cause: Cause, message: impl Into<String>) -> Self {
        Self { exit: Exit::NeedsUser, ..Self::failed(cause, message) }
    }

    pub fn disk_full(message: impl Into<String>) -> Self {
        Self::needs_user(Cause::DISK_FULL, message)
            .hint("free some space (`gfxup prune --keep 1` removes old builds) or point `GFXUP_HOME` at a larger disk")
    }

    /// Refuses a file whose format version this release does not know, rather than misread or overwrite it.
    pub fn newer_format(what: impl std::fmt::Display, version: impl std::fmt::Display) -> Self {
        let message = format!("{what} has format version {version}, which this gfxup cannot read");
        Self::needs_user(Cause::UNSUPPORTED_FORMAT, message).hint("get a newer gfxup with `gfxup self update`")
    }

    #[must_use]
    pub fn hint(mut self, instruction: impl Into<String>) -> Self {
        self.instructions.push(instruction.into());
        self
    }

    #[must_use]
    pub fn hints(mut self, instructions: impl IntoIterator<Item = String>) -> Self {
        self.instructions.extend(instructions);
        self
    }
}

/// `fs_err` has already put the operation and the path into the message.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let message = error.to_string();
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::disk_full(message),
            PermissionDenied | ReadOnlyFilesystem => Self::needs_user(Cause::FILESYSTEM, message)
                .hint("give this user access to that path, or choose another (the store moves with `GFXUP_HOME`)"),
            _ => Self::needs_user(Cause::FILESYSTEM, message).hint("check that path, then run the command again"),
        }
    }
}
