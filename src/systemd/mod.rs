//! systemd, through `systemctl`: root's units are the system's, and anyone else's are their own manager's.

pub mod calendar;
mod state;
pub mod syntax;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fmt, str};

use serde_with::{DeserializeFromStr, SerializeDisplay};

pub use state::{Activity, UnitState};

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::process::{self, Deadline, Supervised};
use crate::text;

/// Ends the name under which gfxup knows a service of a compose project. systemd has no such unit.
pub const COMPOSE: &str = ".compose";
const KINDS: [&str; 7] = [".service", ".socket", ".timer", ".path", ".target", ".scope", COMPOSE];

/// A unit's whole name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Unit(String);

impl str::FromStr for Unit {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let is_unit = name.len() < 240
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ":_.@-\\".contains(c));
        let ending = if KINDS.iter().any(|kind| name.ends_with(kind)) { "" } else { ".service" };
        is_unit
            .then(|| Self(format!("{name}{ending}")))
            .ok_or_else(|| format!("`{}` is not the name of a systemd unit", text::excerpt(name)))
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Unit {
    /// For a name that gfxup has chosen.
    pub fn own(name: &'static str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as people type it.
    pub fn short_name(&self) -> &str {
        self.0.strip_suffix(".service").or(self.0.strip_suffix(COMPOSE)).unwrap_or(&self.0)
    }

    /// A unit that is not there is an error too, as it could be neither stopped nor vouched for.
    pub fn state(&self) -> Result<UnitState> {
        let (problem, hint) = match self.state_if_any() {
            Ok(Some(state)) => return Ok(state),
            Ok(None) if process::is_root() => {
                (Problem::NoSystemUnit { unit: self.to_string() }, Hint::CheckUnitName(self.to_string()))
            }
            _ if !process::is_root() && self.is_systems() => {
                (Problem::UnitNeedsRoot { unit: self.to_string() }, Hint::MakeSystemStore)
            }
            Ok(None) => (Problem::NoUserUnit { unit: self.to_string() }, Hint::CheckUnitName(self.to_string())),
            Err(error) => return Err(error),
        };
        Err(Error::needs_user(Cause::SERVICE, problem).hint(hint))
    }

    /// Anyone may ask the system's manager this.
    fn is_systems(&self) -> bool {
        let question = ["--system", "show", "--property", state::PROPERTIES, &self.0];
        let shown = process::output_of(Command::new("systemctl").args(question));
        shown.is_some_and(|shown| UnitState::parse(&shown).is_some())
    }

    pub fn state_if_any(&self) -> Result<Option<UnitState>> {
        let shown = run(&["show", "--property", state::PROPERTIES], &[self])?;
        Ok(UnitState::parse(&shown))
    }

    /// The words of its `ExecStart=`. systemd prints them without quotes, so a word with a space in it comes apart.
    pub fn command(&self) -> Result<Vec<String>> {
        let shown = run(&["show", "--value", "--property", "ExecStart"], &[self])?;
        let words = shown.split(" ; ").find_map(|field| field.strip_prefix("argv[]=")).unwrap_or_default();
        Ok(words.split_whitespace().map(String::from).collect())
    }

    pub fn hint(&self) -> Hint {
        if self.0.ends_with(COMPOSE) {
            return Hint::ReadServiceLog(self.short_name().into());
        }
        Hint::CheckService(format!("{} status {}", scope(), text::shell_word(&self.0)).trim().into())
    }
}

/// The flag that picks the manager.
pub fn scope() -> &'static str {
    if process::is_root() { "--system" } else { "--user" }
}

/// Where this manager's own units go.
pub fn unit_folder() -> Option<PathBuf> {
    let own = || Some(process::xdg_folder("XDG_CONFIG_HOME", ".config")?.join("systemd/user"));
    if process::is_root() { Some("/etc/systemd/system".into()) } else { own() }
}

/// Cron, `su` and `sudo -u` do not say where the user's manager listens.
pub fn runtime_folder() -> String {
    let named = std::env::var("XDG_RUNTIME_DIR").ok().filter(|folder| !folder.is_empty());
    named.unwrap_or_else(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()))
}

/// Returns what `systemctl` printed.
pub fn run(words: &[&str], units: &[&Unit]) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.args([scope(), "--no-ask-password"]).args(words).args(units.iter().map(|unit| unit.as_str()));
    let failed = |why: &str| {
        let asked = format!("{} {}", words[0], text::list(units));
        Error::needs_user(
            Cause::SERVICE,
            Problem::SystemctlFailed { command: asked.trim().into(), said: text::excerpt(why) },
        )
        .hint(units.first().filter(|_| words[0] != "show").map_or(Hint::ReachSystemd, |unit| unit.hint()))
    };
    let child = Supervised::spawn(command.env("XDG_RUNTIME_DIR", runtime_folder()));
    let output = child.map_err(|error| failed(&error.to_string()))?.wait(Deadline::total(Duration::from_secs(600)));
    if output.ending.is_success() { Ok(output.stdout) } else { Err(failed(&output.stderr)) }
}

/// The words that start a command in a scope of its own, so that its children outlive the unit that gfxup runs in.
/// There are none if gfxup runs in no unit, or if systemd cannot make a scope.
pub fn outside_own_unit() -> Vec<OsString> {
    let words = ["systemd-run", scope(), "--scope", "--collect", "--quiet", "--"];
    let is_in_unit = std::env::var_os("INVOCATION_ID").is_some();
    if is_in_unit && process::output_of(Command::new(words[0]).args(&words[1..]).arg("true")).is_some() {
        return words.map(OsString::from).into();
    }
    Vec::new()
}

/// Fails if the manager does not answer.
pub fn require_manager() -> Result<()> {
    run(&["show", "--property", "Version"], &[]).map(drop)
}

/// `journalctl` for one unit.
pub fn journal(unit: &Unit) -> Command {
    let mut command = Command::new("journalctl");
    command.args([if process::is_root() { "--unit" } else { "--user-unit" }, unit.as_str()]);
    command
}

/// Adds the end of a unit's log to an error. Nothing is added if the journal cannot be read.
pub fn with_log(error: Error, unit: &Unit) -> Error {
    let printed = process::output_of(journal(unit).args(["--quiet", "--no-pager", "--output=cat", "--lines=8"]));
    let lines = printed.unwrap_or_default().lines().map(text::excerpt).collect();
    error.map_problem(|problem| Problem::WithLog { problem, lines })
}

/// Whether this user's units run while they are logged out.
pub fn is_lingering() -> bool {
    process::is_root() || PathBuf::from("/var/lib/systemd/linger").join(process::Account::own().name()).exists()
}

pub fn enable_lingering() -> bool {
    process::output_of(Command::new("loginctl").args(["--no-ask-password", "enable-linger"])).is_some()
}
