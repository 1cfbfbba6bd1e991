//! What gfxup's own units run: the watcher of a probation, and the end of a run that was killed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::clock;
use crate::domain::event::Reporter;
use crate::domain::evidence::ServiceProblem;
use crate::domain::service::{LAST_CRASH, Switch};
use crate::engine::GpuAccess;
use crate::engine::report::RunReport;
use crate::engine::service::{Patience, ServiceManager, Watch, could_start, time_limit};
use crate::error::Result;
use crate::store::Store;
use crate::systemd::Unit;

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// Watches the services until one needs attention, sees to that, and returns the profile and what was done.
/// Returns `None` once no build is on probation.
pub fn watch(store: &Store, progress: &dyn Reporter) -> Result<Option<(Store, RunReport)>> {
    let mut watches = BTreeMap::<Unit, Watch>::new();
    loop {
        let manager = ServiceManager::new(store, None, Patience::NONE)?;
        let mut switches = store.services()?.switches;
        switches.retain(|switch| {
            switch.is_on_probation(clock::seconds_now()) && store.with_profile(&switch.profile).is_active(&switch.to)
        });
        if switches.is_empty() {
            return Ok(None);
        }
        for switch in &switches {
            let profile = store.with_profile(&switch.profile);
            for unit in &switch.units {
                let Some(state) = manager.state_if_any(unit)? else { continue };
                let watch = watches.entry(unit.clone()).or_default();
                let observation = watch.look(&state, &manager.servers(unit, &state), || time_limit(store));
                if observation.crashes > 0 && could_start(&profile, unit) {
                    store.count_crashes(unit, observation.crashes)?;
                }
                let crashes = store.crashes().iter().filter(|crashed| *crashed == unit).count();
                let trouble = if observation.has_hung {
                    Some(ServiceProblem::Hung)
                } else {
                    (crashes >= LAST_CRASH).then_some(ServiceProblem::Crashes(crashes))
                };
                let needs_attention = trouble.is_some() || observation.is_down || !switch.is_confirmed;
                if needs_attention && !store.is_locked() && could_start(&profile, unit) {
                    let report = attend(&profile, &manager, switch, unit, trouble, progress)?;
                    return Ok(Some((profile, report)));
                }
            }
        }
        let began = Instant::now();
        std::thread::sleep(SHORTEST_PAUSE);
        while began.elapsed() < BETWEEN_LOOKS && !watches.values().any(Watch::is_changing) {
            std::thread::sleep(SHORTEST_PAUSE);
        }
    }
}

/// With `trouble`, an earlier build is tried. Without, the unit gets one more start, and only a failure of that counts.
fn attend(
    profile: &Store,
    manager: &ServiceManager,
    switch: &Switch,
    unit: &Unit,
    trouble: Option<ServiceProblem>,
    progress: &dyn Reporter,
) -> Result<RunReport> {
    let lock = profile.lock(progress)?;
    // Opening the room settles a switch that is pending.
    let access = GpuAccess::open(manager, &lock, progress)?;
    let mut result = Ok(());
    if switch.is_confirmed && profile.services()?.switches.contains(switch) {
        manager.stop(std::slice::from_ref(unit), Patience::NONE, &access)?;
        profile.change_services(|services| {
            services.before.entry(unit.clone()).or_default().was_up = true;
            let trouble = trouble.map(|trouble| (unit.clone(), trouble));
            services.put(Switch { is_confirmed: false, trouble, ..switch.clone() });
        })?;
        result = access.close(&lock);
    }
    Ok(RunReport { error: result.err(), ..RunReport::of_access(&access, profile) })
}

/// Finishes what a killed run left. `None` if there was nothing to do.
pub fn settle(store: &Store, manager: &ServiceManager, progress: &dyn Reporter) -> Result<Option<RunReport>> {
    let _ = store.remove_abandoned_containers();
    if !manager.has_unfinished_work()? {
        return Ok(None);
    }
    let lock = store.lock(progress)?;
    let access = GpuAccess::open(manager, &lock, progress)?;
    let report = RunReport { error: access.close(&lock).err(), ..RunReport::of_access(&access, store) };
    Ok(Some(report).filter(|report| report.error.is_some() || !report.events.is_empty()))
}
