//! An update that the timer runs waits for the network, and waits longer for an idle server.

use std::time::{Duration, Instant};

use super::App;
use crate::engine::service::Patience;
use crate::engine::service::unit_files::{TIMER, UnitFiles};
use crate::error::{Blame, Error, Result};
use crate::progress::Progress;
use crate::store::Store;
use crate::systemd::{Unit, calendar};

const BETWEEN_TRIES: Duration = Duration::from_secs(5);

pub struct Nightly {
    /// Whether the timer fired late, because the machine has only just booted or resumed.
    is_catching_up: bool,
    began: Instant,
}

impl Nightly {
    pub fn begin(store: &Store) -> Self {
        let expression = UnitFiles::new(store).ok().and_then(|files| files.timer_calendar());
        let is_catching_up =
            expression.is_some_and(|expression| calendar::is_catching_up(&Unit::own(TIMER), &expression));
        Self { is_catching_up, began: Instant::now() }
    }

    pub fn patience(&self, app: &App) -> Patience {
        Patience::of_timer(self.is_catching_up, app.config().ok().and_then(|config| config.stop_busy_after))
    }

    /// Tries `look` until the network lets it through. Returns the last error if it never does.
    pub fn wait_for_network(&self, app: &App, mut look: impl FnMut() -> Result<()>) -> Option<Error> {
        let limit = Duration::from_secs(if self.is_catching_up { 600 } else { 30 });
        loop {
            let outage = look().err().filter(|error| error.blame == Blame::Network && !app.global.offline)?;
            if self.began.elapsed() >= limit {
                return Some(outage);
            }
            app.ui.detail("waiting for the network");
            std::thread::sleep(BETWEEN_TRIES);
        }
    }
}
