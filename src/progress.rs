//! How the library tells its story and asks for consent, without printing anything itself.

use crate::error::Hint;

pub trait Progress: Sync {
    /// Something that was done or found, which stays on the screen.
    fn step(&self, text: &str);
    /// What is under way now. It is shown only until the next such step, or if it takes long.
    fn working(&self, text: &str);
    fn warn(&self, text: &str);
    /// A warning and what to do about it, on one line.
    fn warn_with(&self, text: &str, hint: Hint);
    /// Shown only under `--verbose`.
    fn detail(&self, text: &str);
    /// Follows long work until dropped.
    fn meter(&self, label: &str, unit: Unit) -> Box<dyn Meter>;
    /// Asks a yes-or-no question. `None` means that there is nobody to ask.
    fn confirm(&self, question: &str) -> Option<bool>;
}

pub trait Meter: Send + Sync {
    fn set(&self, done: u64, total: Option<u64>);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Steps,
}

/// Tells nothing and consents to nothing.
pub struct Silent;

impl Progress for Silent {
    fn step(&self, _: &str) {}
    fn working(&self, _: &str) {}
    fn warn(&self, _: &str) {}
    fn warn_with(&self, _: &str, _: Hint) {}
    fn detail(&self, _: &str) {}

    fn meter(&self, _: &str, _: Unit) -> Box<dyn Meter> {
        Box::new(Self)
    }

    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}

impl Meter for Silent {
    fn set(&self, _: u64, _: Option<u64>) {}
}
