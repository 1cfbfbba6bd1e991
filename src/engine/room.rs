//! The machine as one run meets it: the owner's services can be stopped, and all that is told is also kept.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::service::{Keeper, Patience};
use crate::domain::event::{Event, Repair, Reporter};
use crate::error::Result;
use crate::evaluate::gate::Machine;
use crate::store::{Store, StoreLock};
use crate::systemd::Unit;

/// A router's models that nobody was seen to use are tried only until the services have been down this long.
const LONGEST_FOR_SPARE_MODELS: Duration = Duration::from_secs(300);

pub struct Room<'a> {
    pub keeper: &'a Keeper,
    pub reporter: &'a dyn Reporter,
    /// A repair never waits for the server.
    is_repair: Cell<bool>,
    events: RefCell<Vec<Event>>,
}

impl<'a> Room<'a> {
    /// Settles what an earlier run left. If a service stays down, this run may yet mend that, and says so when it ends.
    pub fn open(keeper: &'a Keeper, lock: &StoreLock, reporter: &'a dyn Reporter) -> Result<Self> {
        let room = Self { keeper, reporter, is_repair: Cell::default(), events: RefCell::default() };
        keeper.begin(lock)?;
        if !keeper.is_paused() && keeper.has_unfinished_work()? {
            room.is_repair.set(keeper.settle(lock, &room).is_err());
        }
        Ok(room)
    }

    /// For work that changes no build. The store is locked only if there is a service to look after.
    pub fn around<T>(
        store: &Store,
        keeper: &'a Keeper,
        reporter: &'a dyn Reporter,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if keeper.services.is_empty() {
            return work(&Self { keeper, reporter, is_repair: Cell::default(), events: RefCell::default() });
        }
        let lock = store.lock(reporter)?;
        let room = Self::open(keeper, &lock, reporter)?;
        let result = work(&room);
        room.close(&lock).and(result)
    }

    /// Brings the services back, and sees a switch through.
    pub fn close(&self, lock: &StoreLock) -> Result<()> {
        if self.keeper.has_unfinished_work()? { self.keeper.settle(lock, self) } else { Ok(()) }
    }

    pub fn stop(&self, units: &[Unit]) -> Result<()> {
        self.keeper.stop(units, if self.is_repair.get() { Patience::NONE } else { self.keeper.patience }, self)
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.borrow().clone()
    }
}

impl Machine for Room<'_> {
    fn service_processes(&self) -> Vec<u32> {
        self.keeper.processes().iter().map(|process| process.pid().cast_unsigned()).collect()
    }

    fn resume_services(&self) {
        self.keeper.resume(self);
    }

    fn is_short_of_time(&self) -> bool {
        self.keeper.downtime() > LONGEST_FOR_SPARE_MODELS
    }

    fn stop_services(&self) -> Result<()> {
        self.stop(&Vec::from_iter(self.keeper.own_services().map(|service| service.unit.clone())))
    }

    fn make_room(&self) -> Result<()> {
        self.stop(&Vec::from_iter(self.keeper.services.iter().map(|service| service.unit.clone())))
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
