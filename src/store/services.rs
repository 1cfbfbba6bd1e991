//! What the store knows of the owner's services.

use std::io::Write;
use std::path::PathBuf;

use super::{CRASHES, SERVICES, STOPPED, Store, atomic, format};
use crate::domain::service::Services;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::folder::delete;
use crate::systemd::Unit;
use crate::text;

impl Store {
    /// A damaged file is an error, as going on without it would switch builds under a server.
    pub fn services(&self) -> Result<Services> {
        let path = self.home.join(SERVICES);
        let damaged = || {
            Error::needs_user(Cause::DAMAGED_RECEIPT, Problem::DamagedFile { path: path.clone() })
                .hint(Hint::AddServicesAgain)
        };
        if !fs_err::exists(&path)? {
            return Ok(Services::default());
        }
        format::read(&path)?.ok_or_else(damaged)
    }

    /// Only for whoever holds the store's lock.
    pub fn change_services(&self, change: impl FnOnce(&mut Services)) -> Result<()> {
        let before = self.services()?;
        let mut services = before.clone();
        change(&mut services);
        if services == before { Ok(()) } else { self.write(&self.home.join(SERVICES), &services) }
    }

    pub fn stopped_mark(&self) -> PathBuf {
        self.home.join(STOPPED)
    }

    /// The units that are owed a start.
    pub fn stopped(&self) -> Vec<Unit> {
        units_in(self.stopped_mark())
    }

    pub fn mark_stopped(&self, units: &[Unit]) -> Result<()> {
        match units {
            [] => delete(&self.stopped_mark()),
            _ => _ = atomic::write(&self.stopped_mark(), text::join(units, "\n").as_bytes(), self.mode(0o644))?,
        }
        Ok(())
    }

    /// One entry for each crash on probation.
    pub fn crashes(&self) -> Vec<Unit> {
        units_in(self.home.join(CRASHES))
    }

    /// It takes no lock, so that the watcher goes on counting while an update runs.
    pub fn count_crashes(&self, unit: &Unit, count: usize) -> Result<()> {
        let mut file = fs_err::OpenOptions::new().append(true).create(true).open(self.home.join(CRASHES))?;
        Ok(file.write_all(format!("{unit}\n").repeat(count).as_bytes())?)
    }

    pub fn forget_crashes(&self, units: &[Unit]) -> Result<()> {
        let others = self.crashes().into_iter().filter(|unit| !units.contains(unit)).collect::<Vec<_>>();
        delete(&self.home.join(CRASHES));
        others.iter().try_for_each(|unit| self.count_crashes(unit, 1))
    }
}

fn units_in(path: PathBuf) -> Vec<Unit> {
    text::decode(&format::bytes_of(&path).unwrap_or_default()).lines().filter_map(|name| name.parse().ok()).collect()
}
