//! Long work, as a bar on a terminal and as sparse plain lines elsewhere.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::Ui;
use crate::progress::{Meter, Progress, Unit};
use crate::text;

const HEARTBEAT: Duration = Duration::from_secs(20);

/// A log gets a line for a step that takes longer than this.
const LONG_STEP: Duration = Duration::from_secs(3);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);
/// Counts the steps that have ended.
static ENDED: AtomicU64 = AtomicU64::new(0);

/// Shows a step with a spinner, until `clear_bars` or the next step.
pub fn spin(label: &str) {
    spinner(label);
}

/// Tells a step as a plain line, if it is still under way after a while.
pub fn tell_if_long(ui: Ui, label: String) {
    let own = ENDED.fetch_add(1, Ordering::Relaxed) + 1;
    let _ = crate::process::detach(move || {
        std::thread::sleep(LONG_STEP);
        if ENDED.load(Ordering::Relaxed) == own {
            ui.step(&label);
        }
    });
}

fn spinner(label: &str) -> ProgressBar {
    clear_bars();
    let bar =
        ProgressBar::no_length().with_message(text::excerpt(label)).with_style(style("{spinner} {wide_msg} {elapsed}"));
    bar.enable_steady_tick(Duration::from_millis(120));
    *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.clone());
    bar
}

pub fn hiding_bars(write: impl FnOnce()) {
    let shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).clone();
    match shown {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Ends the step that is under way.
pub fn clear_bars() {
    ENDED.fetch_add(1, Ordering::Relaxed);
    if let Some(bar) = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).take() {
        bar.finish_and_clear();
    }
}

pub struct Bar(ProgressBar, Unit);

impl Bar {
    pub fn new(label: &str, unit: Unit) -> Self {
        Self(spinner(label), unit)
    }
}

impl Meter for Bar {
    fn set(&self, done: u64, total: Option<u64>) {
        if let Some(total) = total.filter(|total| self.0.length() != Some(*total)) {
            self.0.set_length(total);
            self.0.set_style(style(match self.1 {
                Unit::Bytes => "{wide_msg} {bar:20} {bytes}/{total_bytes} {eta:>3}",
                Unit::Steps => "{wide_msg} {bar:20} {pos}/{len} {elapsed:>3}",
            }));
        } else if total.is_none() && self.1 == Unit::Bytes && self.0.position() == 0 {
            self.0.set_style(style("{spinner} {wide_msg} {bytes} {elapsed}"));
        }
        self.0.set_position(done);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        clear_bars();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

pub struct Heartbeat {
    line: Arc<Line>,
    _alive: Sender<()>,
}

struct Line {
    ui: Ui,
    label: String,
    unit: Unit,
    started: Instant,
    counts: Mutex<(u64, Option<u64>)>,
}

impl Heartbeat {
    pub fn new(ui: Ui, label: &str, unit: Unit) -> Self {
        ui.working(&if unit == Unit::Steps { label.into() } else { format!("fetching {label}") });
        let line = Arc::new(Line { ui, label: label.into(), unit, started: Instant::now(), counts: Mutex::default() });
        let ((alive, dropped), beating) = (channel(), Arc::clone(&line));
        let _ = crate::process::detach(move || {
            while dropped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                beating.show();
            }
        });
        Self { line, _alive: alive }
    }
}

impl Line {
    fn show(&self) {
        let (done, total) = *self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let amount = |count: u64| if self.unit == Unit::Bytes { text::size(count) } else { count.to_string() };
        let share = match total {
            Some(total) => format!("{} of {} ", amount(done), amount(total)),
            None if done > 0 => format!("{} ", amount(done)),
            None => String::new(),
        };
        self.ui.step(&format!("{}: {share}after {:.1} s", self.label, self.started.elapsed().as_secs_f32()));
    }
}

impl Meter for Heartbeat {
    fn set(&self, done: u64, total: Option<u64>) {
        *self.line.counts.lock().unwrap_or_else(PoisonError::into_inner) = (done, total);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        clear_bars();
        if self.line.started.elapsed() > HEARTBEAT {
            self.line.show();
        }
    }
}
