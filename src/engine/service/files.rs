//! The unit files that gfxup writes, each under a heading that says whose it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Cause, Error, Hint, Result};
use crate::folder::delete;
use crate::llama::CommandLine;
use crate::store::{self, OWN_NAME, Store};
use crate::systemd::{self, Unit, syntax};
use crate::{process, text};

pub const TIMER: &str = "gfxup-update.timer";
pub const SETTLER: &str = "gfxup-settle.service";
const UPDATER: &str = "gfxup-update.service";
/// The variables of the timer's runs.
const OWN_VARIABLES: &str = "gfxup-update.env";

pub struct Files<'a> {
    store: &'a Store,
    folder: PathBuf,
}

/// What a server's own unit runs.
pub struct Server {
    pub command: CommandLine,
    pub folder: PathBuf,
    /// For a system unit: its user and their extra groups.
    pub user: Option<(String, Vec<&'static str>)>,
    /// Whether a secret had no variable to go into.
    pub has_secret: bool,
}

impl<'a> Files<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        Ok(Self {
            store,
            folder: systemd::unit_folder().ok_or_else(|| Error::usage("there is no home folder to keep units in"))?,
        })
    }

    /// Whether gfxup may write a unit of this name.
    pub fn is_free(&self, unit: &Unit) -> Result<bool> {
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
             ExecStart={}\nRestart=on-failure\nRestartSec=3\n\n[Install]\nWantedBy={}.target\n",
            identity.unwrap_or_default(),
            syntax::folder(&server.folder)?,
            syntax::file(&self.folder.join(&variables))?,
            syntax::command(&[vec![launcher], server.command.arguments.clone()].concat()),
            if process::is_root() { "multi-user" } else { "default" },
        );
        self.write(&variables, &syntax::variables(&server.command.variables), 0o600)?;
        self.write(unit.as_str(), &content, if server.has_secret { 0o600 } else { 0o644 })
    }

    /// Reads back what `write_server` wrote. Returns `None` if gfxup has written no such unit.
    pub fn read_server(&self, unit: &Unit) -> Result<Option<CommandLine>> {
        if !self.is_ours(unit.as_str()) {
            return Ok(None);
        }
        let read = |name: &str| fs_err::read(self.folder.join(name)).map(|bytes| text::decode(&bytes));
        let content = read(unit.as_str())?;
        let command = content.lines().rev().find_map(|line| line.strip_prefix("ExecStart="));
        let words = command.and_then(syntax::read_command);
        let variables = syntax::read_variables(&read(&format!("{unit}.env"))?);
        let (Some([_, arguments @ ..]), Some(variables)) = (words.as_deref(), variables) else {
            let message = format!("the files of {unit} in `{}` can no longer be read", self.folder.display());
            return Err(Error::needs_user(Cause::SERVICE, message).hint(Hint::RemoveService(unit.to_string())));
        };
        Ok(Some(CommandLine { arguments: arguments.into(), variables }))
    }

    /// A drop-in that tells gfxup of each crash, and the unit that then acts on it.
    pub fn write_watch(&self, unit: &Unit, variables: &BTreeMap<String, String>) -> Result<()> {
        let home = self.store.home().to_string_lossy();
        let hook = self.command(&["service", "stopped", unit.as_str(), &home])?;
        self.write(OWN_VARIABLES, &syntax::variables(variables), 0o600)?;
        // `-` keeps a failure of the hook from counting, and `+` lets it write to a store that the unit's user cannot.
        self.write(&drop_in(unit), &format!("[Service]\nExecStopPost=-+{hook}\n"), 0o644)?;
        self.write(SETTLER, &self.oneshot("See a switch of llama.cpp through", &["service", "settle"])?, 0o644)
    }

    /// `false` if the owner has units of these names, which then stay as they are.
    pub fn write_timer(&self, at: Option<&str>, flags: &[&str]) -> Result<bool> {
        if !self.is_free(&Unit::own(TIMER))? || !self.is_free(&Unit::own(UPDATER))? {
            return Ok(false);
        }
        let words = [&["update", "--all", "--verify", "--nightly"], flags].concat();
        let update = self.oneshot("Re-prove, repair and update llama.cpp", &words)?;
        let after_a_kill = format!("ExecStopPost=-systemctl {} start --no-block {SETTLER}\n", systemd::scope());
        self.write(UPDATER, &(update + &after_a_kill), 0o644)?;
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

    /// Stops the unit only if it is gfxup's own.
    pub fn remove_service(&self, unit: &Unit) -> Result<()> {
        self.retire(unit)?;
        [format!("{unit}.env"), drop_in(unit)].iter().for_each(|name| self.remove(name));
        let _ = std::fs::remove_dir(self.folder.join(format!("{unit}.d")));
        Ok(())
    }

    pub fn remove_timer(&self) -> Result<()> {
        self.retire(&Unit::own(TIMER))?;
        [UPDATER, SETTLER, OWN_VARIABLES].iter().for_each(|name| self.remove(name));
        Ok(())
    }

    fn retire(&self, unit: &Unit) -> Result<()> {
        if self.is_ours(unit.as_str()) {
            systemd::run(&["disable", "--now"], &[unit])?;
            let _ = systemd::run(&["reset-failed"], &[unit]);
            self.remove(unit.as_str());
        }
        Ok(())
    }

    fn oneshot(&self, description: &str, words: &[&str]) -> Result<String> {
        let (variables, command) = (syntax::file(&self.folder.join(OWN_VARIABLES))?, self.command(words)?);
        Ok(format!(
            "[Unit]\nDescription={description}\nStartLimitIntervalSec=0\n\n[Service]\nType=oneshot\n\
             EnvironmentFile={variables}\nExecStart={command}\n"
        ))
    }

    /// The store's own copy of gfxup stays where it is, and follows `self update`.
    fn command(&self, words: &[&str]) -> Result<String> {
        let program =
            Some(self.store.bin().join(OWN_NAME)).filter(|copy| copy.is_file()).map_or_else(store::own_path, Ok)?;
        if !process::trust::is_trusted(&program) {
            let message = format!("root's units would run `{}`, which another user can change", program.display());
            return Err(Error::needs_user(Cause::UNTRUSTED_STORE, message).hint(Hint::Repair));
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
            let message = format!("`{}` is not this store's, and gfxup needs that name", path.display());
            return Err(Error::needs_user(Cause::FILESYSTEM, message).hint(Hint::MoveAway));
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

fn drop_in(unit: &Unit) -> String {
    format!("{unit}.d/gfxup.conf")
}
