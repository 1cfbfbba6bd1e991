//! Taking turns through a file lock.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::{Cause, Error, Hint, Problem, Result};

/// Locks a file that is never deleted, calling `announce` if that means waiting.
pub fn lock_file(path: &Path, patience: Duration, announce: &dyn Fn()) -> Result<File> {
    let file = fs_err::OpenOptions::new().append(true).create(true).open(path)?.into_parts().0;
    let start = Instant::now();
    let mut has_announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => {
                return Err(
                    io::Error::new(error.kind(), format!("could not lock `{}`: {error}", path.display())).into()
                );
            }
            Err(TryLockError::WouldBlock) if start.elapsed() > patience => {
                return Err(Error::needs_user(Cause::STORE_BUSY, Problem::LockHeldTooLong { path: path.into() })
                    .hint(Hint::WaitForOtherRun));
            }
            Err(TryLockError::WouldBlock) if !std::mem::replace(&mut has_announced, true) => announce(),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}
