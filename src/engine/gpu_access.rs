//! Gives one run the use of the GPU. It stops the owner's services when that is needed, starts them again at the end,
//! and records the run's events.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::service::{Patience, ServiceManager};
use crate::domain::event::{Event, Repair, Reporter};
use crate::error::Result;
use crate::evaluate::gate::Machine;
use crate::store::{Store, StoreLock};
use crate::systemd::Unit;

/// A router's models that nobody was seen to use are tried only until the services have been down this long.
const LONGEST_FOR_SPARE_MODELS: Duration = Duration::from_secs(300);

pub struct GpuAccess<'a> {
    pub manager: &'a ServiceManager,
    pub reporter: &'a dyn Reporter,
    /// Whether the run is a repair, which never waits for the server to become idle.
    is_repair: Cell<bool>,
    events: RefCell<Vec<Event>>,
}

impl<'a> GpuAccess<'a> {
    /// Finishes what an earlier run left undone. A service that stays down is not an error yet, since this run may fix
    /// it.
    pub fn open(manager: &'a ServiceManager, lock: &StoreLock, reporter: &'a dyn Reporter) -> Result<Self> {
        let access = Self { manager, reporter, is_repair: Cell::default(), events: RefCell::default() };
        manager.begin(lock)?;
        if !manager.is_paused() && manager.has_unfinished_work()? {
            access.is_repair.set(manager.settle(lock, &access).is_err());
        }
        Ok(access)
    }

    /// Runs work that needs the GPU but changes no build. The store is locked only if there is a service to look after.
    pub fn around<T>(
        store: &Store,
        manager: &'a ServiceManager,
        reporter: &'a dyn Reporter,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if manager.services.is_empty() {
            return work(&Self { manager, reporter, is_repair: Cell::default(), events: RefCell::default() });
        }
        let lock = store.lock(reporter)?;
        let access = Self::open(manager, &lock, reporter)?;
        let result = work(&access);
        access.close(&lock).and(result)
    }

    /// Starts the services again, and confirms or undoes a pending switch.
    pub fn close(&self, lock: &StoreLock) -> Result<()> {
        if self.manager.has_unfinished_work()? { self.manager.settle(lock, self) } else { Ok(()) }
    }

    pub fn stop(&self, units: &[Unit]) -> Result<()> {
        self.manager.stop(units, if self.is_repair.get() { Patience::NONE } else { self.manager.patience }, self)
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.borrow().clone()
    }
}

impl Machine for GpuAccess<'_> {
    fn service_processes(&self) -> Vec<u32> {
        self.manager.processes().iter().map(|process| process.pid().cast_unsigned()).collect()
    }

    fn resume_services(&self) {
        self.manager.resume(self);
    }

    fn is_short_of_time(&self) -> bool {
        self.manager.downtime() > LONGEST_FOR_SPARE_MODELS
    }

    fn stop_services(&self) -> Result<()> {
        self.stop(&Vec::from_iter(self.manager.own_services().map(|service| service.unit.clone())))
    }

    fn stop_all_services(&self) -> Result<()> {
        self.stop(&Vec::from_iter(self.manager.services.iter().map(|service| service.unit.clone())))
    }

    fn tell(&self, event: Event) {
        if matches!(event, Event::Repair(Repair::Broken { .. } | Repair::Damaged { .. } | Repair::NoActiveBuild { .. }))
        {
            self.is_repair.set(true);
        }
        self.reporter.tell(&event);
        self.events.borrow_mut().push(event);
    }
}
