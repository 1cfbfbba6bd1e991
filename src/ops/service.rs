//! The systemd unit of the user's own server, which is stopped to make room for a trial and then started again.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use crate::cause::Cause;
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::process::{Deadline, Output, Supervised, Undo};
use crate::progress::Progress;
use crate::store::{Store, StoreLock};
use crate::{packages, text};

/// Lies in the store while the unit is stopped. The shipped units look for it after gfxup is killed with all its children.
const MARK: &str = "gfxup-stopped-service";

#[derive(Clone)]
pub struct Service(String);

pub struct Pause {
    undo: Undo,
    mark: PathBuf,
}

impl FromStr for Service {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let is_unit = name.len() < 256
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ":_.@-\\".contains(c));
        is_unit
            .then(|| Self(name.into()))
            .ok_or_else(|| format!("`{}` is not the name of a systemd unit", text::excerpt(name)))
    }
}

impl Service {
    pub fn is_running(&self) -> bool {
        self.ask("is-active").is_ok_and(|output| output.ending.is_success())
    }

    pub fn pause(&self, store: &Store, progress: &dyn Progress) -> Result<Pause> {
        progress.step(&format!("stopping {} until the trial is over", self.0));
        let (mark, start) = (store.home().join(MARK), self.words("start"));
        let arguments: Vec<&OsStr> = std::iter::once(mark.as_os_str()).chain(start.iter().map(OsStr::new)).collect();
        let undo = Undo::arm(r#"mark=$1; shift; systemctl "$@" && rm -f -- "$mark""#, &arguments)?;
        fs_err::write(&mark, &self.0)?;
        let (stopped, pause) = (self.ask("stop")?, Pause { undo, mark });
        let refused = || {
            Error::needs_user(
                Cause::SERVICE,
                format!("{} could not be stopped: {}", self.0, text::excerpt(&stopped.stderr)),
            )
            .hint(Hint::CheckService(self.words("status").join(" ")))
        };
        stopped.ending.is_success().then_some(pause).ok_or_else(refused)
    }

    pub fn resume(&self, Pause { undo, mark }: Pause, progress: &dyn Progress) -> Result<()> {
        progress.step(&format!("starting {} again", self.0));
        drop(undo);
        let message = || format!("{} did not start again", self.0);
        if mark.exists() {
            Err(Error::needs_user(Cause::SERVICE, message()).hint(Hint::CheckService(self.words("status").join(" "))))
        } else {
            Ok(())
        }
    }

    /// Starts a unit that a killed run left stopped.
    pub fn recover(store: &Store, _: &StoreLock) {
        let mark = store.home().join(MARK);
        if let Some(service) = std::fs::read_to_string(&mark).ok().and_then(|name| name.parse::<Self>().ok()) {
            let _ = service.ask("start");
        }
        crate::folder::delete(&mark);
    }

    fn words<'a>(&'a self, verb: &'a str) -> Vec<&'a str> {
        (!packages::is_root()).then_some("--user").into_iter().chain([verb, &self.0]).collect()
    }

    fn ask(&self, verb: &str) -> io::Result<Output> {
        Ok(Supervised::spawn(Command::new("systemctl").args(self.words(verb)))?
            .wait(Deadline::total(Duration::from_secs(600))))
    }
}
