//! Words out. Standard output is the answer, and standard error is the story.

pub mod builds;
pub mod checks;
pub mod choices;
mod details;
pub mod diagnosis;
pub mod environment;
pub mod events;
pub mod evidence;
pub mod hints;
pub mod host;
pub mod json;
pub mod kept;
mod meter;
pub mod outcome;
mod page;
mod problems;
mod prompt;
pub mod service;
pub mod status;
pub mod tune;
pub mod workloads;

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::{Style, Term};

use crate::clock;
use crate::error::{Error, Hint};
use crate::progress::{Meter, Progress, Silent, Unit};
use crate::text;

pub use page::{Page, word};
pub use prompt::restore_terminal;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volume {
    Quiet,
    #[default]
    Normal,
    Verbose,
}

/// How much of what was measured is put into words. JSON and `--verbose` get it in full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wording {
    Plain,
    Full,
}

#[derive(Clone, Default)]
pub struct Ui {
    pub volume: Volume,
    pub may_prompt: bool,
    /// Whether a tool writes to the same stream, so that our lines must say whose they are.
    pub is_beside_tool: bool,
    pub held: Arc<Mutex<Option<String>>>,
}

/// Warnings that wait to see whether a quiet run has any news. Dropping it prints them.
pub struct HeldWarnings<'a>(&'a Ui);

impl HeldWarnings<'_> {
    pub fn discard(self) {
        self.0.held().take();
    }
}

impl Drop for HeldWarnings<'_> {
    fn drop(&mut self) {
        let held = self.0.held().take();
        self.0.write(&held.unwrap_or_default());
    }
}

/// `choice` is `--color`, where that is not `auto`.
pub fn choose_colours(choice: Option<bool>) {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let forced = choice
        .or(variable("NO_COLOR").map(|_| false))
        .or(variable("CLICOLOR_FORCE").filter(|value| value != "0").map(|_| true));
    console::set_colors_enabled(forced.unwrap_or(std::io::stdout().is_terminal() && !is_dumb()));
    console::set_colors_enabled_stderr(forced.unwrap_or(std::io::stderr().is_terminal() && !is_dumb()));
}

fn has_live_terminal() -> bool {
    std::io::stderr().is_terminal() && !is_dumb()
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

/// A reader that has gone away is no failure of ours.
pub fn print(answer: &str) -> std::io::Result<()> {
    meter::clear_bars();
    let mut out = std::io::stdout().lock();
    match out.write_all(answer.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

impl Ui {
    pub fn wording(&self) -> Wording {
        if self.volume == Volume::Verbose { Wording::Full } else { Wording::Plain }
    }

    pub fn error(&self, error: &Error) {
        self.say("error", Style::new().red(), &error.to_string());
        self.hints(&error.hints);
    }

    pub fn note(&self, text: &str) {
        if self.volume > Volume::Quiet {
            self.say("note", Style::new().cyan(), text);
        }
    }

    /// Never wrapped, as they hold commands to paste.
    pub fn hints(&self, hints: &[Hint]) {
        for hint in hints {
            self.write(&format!(
                "{}{}\n",
                self.label("hint", Style::new().cyan()),
                text::printable(&hints::words(hint))
            ));
        }
    }

    /// Writes text that is already printable to standard error.
    pub fn write(&self, text: &str) {
        match &mut *self.held() {
            Some(held) => held.push_str(text),
            None => meter::hiding_bars(|| drop(std::io::stderr().write_all(text.as_bytes()))),
        }
    }

    pub fn hold_warnings(&self) -> HeldWarnings<'_> {
        *self.held() = (self.volume == Volume::Quiet).then(String::new);
        HeldWarnings(self)
    }

    fn held(&self) -> MutexGuard<'_, Option<String>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn say(&self, label: &str, style: Style, text: &str) {
        let label = self.label(label, style);
        let width = page::width(&Term::stderr()).filter(|_| !self.is_beside_tool);
        self.write(&page::hanging(&label, &text::printable(text), "  ", width));
    }

    fn label(&self, label: &str, style: Style) -> String {
        let label =
            if label.is_empty() { String::new() } else { format!("{}: ", style.bold().for_stderr().apply_to(label)) };
        if self.is_beside_tool { format!("gfxup: {label}") } else { label }
    }
}

impl Progress for Ui {
    fn step(&self, text: &str) {
        if self.volume > Volume::Quiet {
            self.say("", Style::new(), text);
        }
    }

    fn working(&self, text: &str) {
        match self.volume {
            Volume::Quiet => {}
            Volume::Normal if has_live_terminal() => meter::spin(text),
            Volume::Normal => meter::tell_if_long(self.clone(), text.into()),
            Volume::Verbose => self.step(text),
        }
    }

    fn warn(&self, text: &str) {
        self.say("warning", Style::new().yellow(), text);
    }

    fn warn_with(&self, text: &str, hint: Hint) {
        self.warn(&format!("{text}; {}", hints::words(&hint)));
    }

    fn detail(&self, text: &str) {
        if self.volume == Volume::Verbose {
            self.step(text);
        }
    }

    fn meter(&self, label: &str, unit: Unit) -> Box<dyn Meter> {
        match self.volume {
            Volume::Quiet => Box::new(Silent),
            Volume::Normal if has_live_terminal() => Box::new(meter::Bar::new(label, unit)),
            _ => Box::new(meter::Heartbeat::new(self.clone(), label, unit)),
        }
    }

    fn confirm(&self, question: &str) -> Option<bool> {
        self.may_prompt.then(|| prompt::confirm(&text::printable(question))).flatten()
    }
}

/// For a time in seconds since 1970.
pub fn ago(time: u64) -> String {
    let seconds = clock::seconds_now().saturating_sub(time);
    format!("{} ago", indicatif::HumanDuration(std::time::Duration::from_secs(seconds)))
}
