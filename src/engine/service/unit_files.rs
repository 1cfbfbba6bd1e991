//! Writes and removes gfxup's systemd units. Each file starts with a comment that names its store, and gfxup touches no
//! file without that comment.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::clock;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::delete;
use crate::llama::CommandLine;
use crate::store::{self, OWN_NAME, Store};
use crate::systemd::{self, Unit, syntax};
use crate::{process, text};

pub const TIMER: &str = "gfxup-update.timer";
const WATCHER: &str = "gfxup-watch.service";
const SETTLER: &str = "gfxup-settle.service";
const BOOT_TIMER: &str = "gfxup-settle.timer";
const UPDATER: &str = "gfxup-update.service";
/// The variables of the timer's runs.
const OWN_VARIABLES: &str = "gfxup-update.env";

pub struct UnitFiles<'a> {
    store: &'a Store,
    folder: PathBuf,
}

/// The settings of a unit that gfxup writes for a server.
pub struct Server {
    pub command: CommandLine,
    pub folder: PathBuf,
    /// The user and the extra groups of a system unit.
    pub user: Option<(String, Vec<&'static str>)>,
    /// Whether the command line holds a secret, because no variable could carry it.
    pub has_secret: bool,
}

/// The content and the mode of a server's unit file, and of its file of variables.
pub struct SavedFiles([(Vec<u8>, u32); 2]);

impl<'a> UnitFiles<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        Ok(Self { store, folder: systemd::unit_folder().ok_or_else(|| Error::usage(Problem::NoHomeForUnits))? })
    }

    /// Fails unless a server may have a unit of this name.
    pub fn require_free(&self, unit: &Unit) -> Result<()> {
        require_unreserved(unit)?;
        if !self.is_free(unit)? {
            return Err(Error::usage(Problem::UnitExists { unit: unit.to_string() }).hint(Hint::NameOtherUnit));
        }
        Ok(())
    }

    /// Returns whether gfxup may write a unit of this name.
    fn is_free(&self, unit: &Unit) -> Result<bool> {
        let is_there = self.folder.join(unit.as_str()).symlink_metadata().is_ok() || unit.state_if_any()?.is_some();
        Ok(!is_there || self.is_ours(unit.as_str()))
    }

    pub fn is_ours(&self, name: &str) -> bool {
        std::fs::read_to_string(self.folder.join(name)).is_ok_and(|content| content.starts_with(&self.heading()))
    }

    pub fn write_server(&self, unit: &Unit, server: &Server) -> Result<()> {
        let variables = format!("{unit}.env");
        let launcher = self.store.launchers().join(crate::llama::SERVER).to_string_lossy().into_owned();
        let identity = server
            .user
            .as_ref()
            .map(|(user, groups)| format!("User={user}\nSupplementaryGroups={}\n", groups.join(" ")));
        let content = format!(
            "[Unit]\nDescription=llama.cpp server\n\n[Service]\nType=exec\n{}WorkingDirectory={}\nEnvironmentFile={}\n\
             ExecStart={}\nRestart=on-failure\nRestartSec=3\nTimeoutStopSec=20\n\n{}",
            identity.unwrap_or_default(),
            syntax::folder(&server.folder)?,
            syntax::file(&self.folder.join(&variables))?,
            syntax::command(&[vec![launcher], server.command.arguments.clone()].concat()),
            at_boot(),
        );
        self.write(&variables, &syntax::variables(&server.command.variables), 0o600)?;
        self.write(unit.as_str(), &content, if server.has_secret { 0o600 } else { 0o644 })
    }

    /// Reads back what `write_server` wrote. Returns `None` if gfxup has written no such unit.
    pub fn read_server(&self, unit: &Unit) -> Result<Option<CommandLine>> {
        if !self.is_ours(unit.as_str()) {
            return Ok(None);
        }
        let content = text::decode(&self.read(unit.as_str())?.0);
        let command = content.lines().rev().find_map(|line| line.strip_prefix("ExecStart="));
        let words = command.and_then(syntax::read_command);
        let variables = syntax::read_variables(&text::decode(&self.read(&format!("{unit}.env"))?.0));
        let (Some([_, arguments @ ..]), Some(variables)) = (words.as_deref(), variables) else {
            let problem = Problem::UnitFilesUnreadable { unit: unit.to_string(), folder: self.folder.clone() };
            return Err(Error::needs_user(Cause::SERVICE, problem).hint(Hint::RemoveService(unit.to_string())));
        };
        Ok(Some(CommandLine { arguments: arguments.into(), variables }))
    }

    /// Copies the files of a unit that gfxup wrote. Returns `None` if there is no such unit.
    pub fn save_server(&self, unit: &Unit) -> Result<Option<SavedFiles>> {
        if !self.is_ours(unit.as_str()) {
            return Ok(None);
        }
        Ok(Some(SavedFiles([self.read(unit.as_str())?, self.read(&format!("{unit}.env"))?])))
    }

    /// Returns a file's content and its mode.
    fn read(&self, name: &str) -> Result<(Vec<u8>, u32)> {
        let path = self.folder.join(name);
        Ok((fs_err::read(&path)?, fs_err::metadata(&path)?.permissions().mode() & 0o777))
    }

    pub fn restore_server(&self, unit: &Unit, saved: &SavedFiles) -> Result<()> {
        for (name, (content, mode)) in [unit.to_string(), format!("{unit}.env")].iter().zip(&saved.0) {
            store::write_atomically(&self.folder.join(name), content, *mode)?;
        }
        Ok(())
    }

    /// Keeps systemd from starting a unit that another upholds, until `pause_mark` is deleted.
    /// Stopping the other unit is no way out, since it is often a target of the whole system.
    pub fn hold_down(&self, unit: &Unit) -> Result<()> {
        let condition = format!("[Unit]\nConditionPathExists=!{}\n", syntax::plain(&pause_mark())?);
        self.write(&pause_drop_in(unit), &condition, 0o644)?;
        fs_err::write(pause_mark(), "")?;
        systemd::run(&["daemon-reload"], &[]).map(drop)
    }

    /// Writes the variables of gfxup's own units.
    pub fn write_variables(&self, variables: &BTreeMap<String, String>) -> Result<()> {
        self.write(OWN_VARIABLES, &syntax::variables(variables), 0o600)
    }

    /// Starts the watcher if a build is on probation. It stays enabled, and ends at once at a boot with nothing to watch.
    pub fn start_watcher(&self) -> Result<()> {
        if !self.store.services()?.switches.iter().any(|switch| switch.is_on_probation(clock::seconds_now())) {
            return Ok(());
        }
        if !self.is_ours(OWN_VARIABLES) {
            self.write_variables(&super::variables::for_updates(self.store))?;
        }
        if !self.is_ours(WATCHER) {
            let unit = self.own_unit("Watch a new llama.cpp in service", "exec", &["service", "watch"])?;
            self.write(WATCHER, &format!("{unit}Restart=on-failure\nRestartSec=10\n\n{}", at_boot()), 0o644)?;
        }
        systemd::run(&["enable", "--now"], &[&Unit::own(WATCHER)]).map(drop)
    }

    /// Writes the timer and its service. Returns `false` if the owner has units of these names, which are then left
    /// alone.
    pub fn write_timer(&self, at: Option<&str>, flags: &[&str]) -> Result<bool> {
        if !self.is_free(&Unit::own(TIMER))? || !self.is_free(&Unit::own(UPDATER))? {
            return Ok(false);
        }
        self.write_updater(flags)?;
        let when = at.map_or("OnCalendar=03:00\nRandomizedDelaySec=1h".into(), |at| format!("OnCalendar={at}"));
        let timer = format!(
            "[Unit]\nDescription=Nightly gfxup update\n\n[Timer]\n{when}\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n"
        );
        // Adding a second service does not move a time that was chosen for the first.
        if at.is_some() || !self.is_ours(TIMER) {
            self.write(TIMER, &timer, 0o644)?;
        }
        Ok(true)
    }

    /// Has an update that a reboot cut short finished soon after the next boot. systemd would start its own units by
    /// itself, but an engine leaves a container down that was stopped by hand. The delay lets the engine start first.
    pub fn settle_after_boot(&self) -> Result<()> {
        let timer = "[Unit]\nDescription=Finish an interrupted gfxup update\n\n[Timer]\nOnStartupSec=1min\n\n\
                     [Install]\nWantedBy=timers.target\n";
        self.write(BOOT_TIMER, timer, 0o644)?;
        systemd::run(&["enable"], &[&Unit::own(BOOT_TIMER)]).map(drop)
    }

    /// Returns the timer's calendar expression.
    pub fn timer_calendar(&self) -> Option<String> {
        let content = std::fs::read_to_string(self.folder.join(TIMER)).ok()?;
        content.lines().find_map(|line| line.strip_prefix("OnCalendar=")).map(String::from)
    }

    fn write_updater(&self, flags: &[&str]) -> Result<()> {
        let words = [&["update", "--all", "--verify", "--nightly"], flags].concat();
        let update = self.own_unit("Re-prove, repair and update llama.cpp", "oneshot", &words)?;
        let after_a_kill = format!("ExecStopPost=-systemctl {} start --no-block {SETTLER}\n", systemd::scope());
        self.write(UPDATER, &(update + &after_a_kill), 0o644)?;
        self.write(
            SETTLER,
            &self.own_unit("See a switch of llama.cpp through", "oneshot", &["service", "settle"])?,
            0o644,
        )
    }

    /// Brings the units that gfxup 0.2 wrote up to date. Those had a privileged hook in each service.
    pub fn migrate(&self) -> Result<()> {
        let mut hooked = self.store.services()?.remembered;
        hooked.retain(|service| self.is_ours(&hook_drop_in(&service.unit)));
        if hooked.is_empty() {
            return Ok(());
        }
        for service in &hooked {
            self.remove_drop_ins(&service.unit);
        }
        let renewed = match std::fs::read_to_string(self.folder.join(UPDATER)) {
            Ok(old) if self.is_ours(UPDATER) => self.write_updater(&Vec::from_iter(old.matches("--offline").next())),
            _ => Ok(()),
        };
        systemd::run(&["daemon-reload"], &[])?;
        renewed.and_then(|()| self.start_watcher())
    }

    /// Removes gfxup's files for a service. The unit is stopped only if gfxup wrote it.
    pub fn remove_service(&self, unit: &Unit) -> Result<()> {
        self.retire(unit)?;
        self.remove(&format!("{unit}.env"));
        self.remove_drop_ins(unit);
        Ok(())
    }

    fn remove_drop_ins(&self, unit: &Unit) {
        self.remove(&hook_drop_in(unit));
        self.remove(&pause_drop_in(unit));
        let _ = std::fs::remove_dir(self.folder.join(format!("{unit}.d")));
    }

    pub fn remove_timer(&self) -> Result<()> {
        self.retire(&Unit::own(TIMER))?;
        self.retire(&Unit::own(BOOT_TIMER))?;
        self.remove(UPDATER);
        self.remove(SETTLER);
        Ok(())
    }

    /// Removes the timer, the watcher and their variables. Returns whether there were any.
    pub fn remove_own_units(&self) -> Result<bool> {
        let had_any = self.is_ours(OWN_VARIABLES);
        self.remove_timer()?;
        self.retire(&Unit::own(WATCHER))?;
        self.remove(OWN_VARIABLES);
        Ok(had_any)
    }

    fn retire(&self, unit: &Unit) -> Result<()> {
        if self.is_ours(unit.as_str()) {
            systemd::run(&["disable", "--now"], &[unit])?;
            let _ = systemd::run(&["reset-failed"], &[unit]);
            self.remove(unit.as_str());
        }
        Ok(())
    }

    /// Returns the text of a unit that runs gfxup. It sets `OOMPolicy`, so that a trial that runs out of memory does
    /// not take gfxup with it.
    fn own_unit(&self, description: &str, kind: &str, words: &[&str]) -> Result<String> {
        let variables = syntax::file(&self.folder.join(OWN_VARIABLES))?;
        let command = self.command(words)?;
        Ok(format!(
            "[Unit]\nDescription={description}\nStartLimitIntervalSec=0\n\n[Service]\nType={kind}\nOOMPolicy=continue\n\
             EnvironmentFile={variables}\nExecStart={command}\n"
        ))
    }

    /// Returns a command line for the store's own copy of gfxup, which never moves and follows `self update`.
    fn command(&self, words: &[&str]) -> Result<String> {
        let copy = self.store.bin().join(OWN_NAME);
        let program = if copy.is_file() { copy } else { store::own_path()? };
        if !process::trust::is_trusted(&program) {
            let problem = Problem::UntrustedProgram { program };
            return Err(Error::needs_user(Cause::UNTRUSTED_STORE, problem).hint(Hint::Repair));
        }
        let words = [&*program.to_string_lossy(), "--non-interactive"]
            .into_iter()
            .chain(words.iter().copied())
            .map(String::from)
            .collect::<Vec<_>>();
        Ok(syntax::command(&words))
    }

    fn heading(&self) -> String {
        let home = text::printable(&self.store.home().to_string_lossy());
        format!("# Written by gfxup for the store in {home}. `gfxup service remove` deletes it.\n")
    }

    fn write(&self, name: &str, content: &str, mode: u32) -> Result<()> {
        let path = self.folder.join(name);
        if path.symlink_metadata().is_ok() && !self.is_ours(name) {
            let problem = Problem::InWayOfUnit { path };
            return Err(Error::needs_user(Cause::FILESYSTEM, problem).hint(Hint::MoveAway));
        }
        fs_err::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        Ok(store::replace_with(&path, mode, |file| {
            std::io::Write::write_all(file, (self.heading() + content).as_bytes())
        })?)
    }

    fn remove(&self, name: &str) {
        if self.is_ours(name) {
            delete(&self.folder.join(name));
        }
    }
}

/// Fails if the name starts as those of gfxup's own units do.
pub fn require_unreserved(unit: &Unit) -> Result<()> {
    if unit.as_str().starts_with("gfxup-") {
        return Err(Error::usage(Problem::ReservedUnitName).hint(Hint::NameOtherUnit));
    }
    Ok(())
}

/// Returns the path of the file that keeps upheld units stopped for as long as it exists. A reboot deletes it.
pub fn pause_mark() -> PathBuf {
    PathBuf::from(if process::is_root() { "/run".into() } else { systemd::runtime_folder() }).join("gfxup-paused")
}

fn at_boot() -> String {
    format!("[Install]\nWantedBy={}.target\n", if process::is_root() { "multi-user" } else { "default" })
}

fn hook_drop_in(unit: &Unit) -> String {
    format!("{unit}.d/gfxup.conf")
}

fn pause_drop_in(unit: &Unit) -> String {
    format!("{unit}.d/gfxup-pause.conf")
}
