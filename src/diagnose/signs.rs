//! Which signs and red herrings a log has shown so far, and where.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::RedHerring;
use super::clues::Clues;
use super::lines;
use super::matcher::{Hit, Meaning, Pattern};
use crate::process::Ending;
use crate::text;

/// One error sets off a few more as it is passed up, and the first ones tell the most.
const MOST_LAST_ERRORS: usize = 5;
/// A program gives its advice on the line of the failure, or within this many lines after it.
const ADVICE_DISTANCE: u64 = 3;

/// A line that may be shown. Few ever are, so it is cleaned only then.
#[derive(Clone)]
struct Quote {
    line: String,
    /// This is `None` for what did not come from one line of the log.
    pattern: Option<&'static Pattern>,
}

impl Quote {
    fn new(line: &str, pattern: &'static Pattern) -> Self {
        Self { line: line.into(), pattern: Some(pattern) }
    }

    /// Returns the line, or of a long one the part where the pattern matches.
    fn text(&self) -> String {
        let Some(pattern) = self.pattern else { return text::excerpt(&self.line) };
        let line = lines::fold(&self.line);
        let mut start = 0;
        if line.len() > 300
            && let Some(found) = pattern.regex().find(line.as_bytes())
        {
            start = found.start().saturating_sub(80);
        }
        text::excerpt(&String::from_utf8_lossy(&line.as_bytes()[start..]))
    }
}

/// Where a sign was seen. Empty lines are not counted.
pub struct Sighting {
    quote: Quote,
    advice: Option<Quote>,
    pub quoted_line: u64,
    pub last_line: u64,
}

impl Sighting {
    /// The first line that showed the sign. For a general error, it is the first since the run last made progress.
    pub fn text(&self) -> String {
        self.quote.text()
    }

    /// The cure that the program itself printed with this sign.
    pub fn advice(&self) -> Option<String> {
        self.advice.as_ref().map(Quote::text)
    }

    pub fn is_from_log(&self) -> bool {
        self.quote.pattern.is_some()
    }
}

#[derive(Default)]
pub struct Signs {
    line: u64,
    last_progress: u64,
    seen: HashMap<String, Sighting>,
    /// The lines with a general error since the run last made progress.
    last_errors: Vec<Quote>,
    herrings: BTreeMap<&'static str, Quote>,
    clues: Clues,
}

impl Signs {
    /// Reads the hits among the next `length` raw lines.
    pub fn read_batch(&mut self, hits: Vec<Hit>, length: u64) {
        let mut passed = 0;
        for hit in hits {
            // One raw line of a JSON log can hold several hits, and each needs a number of its own.
            self.line += (hit.place + 1 - passed).max(1);
            passed = hit.place + 1;
            self.read(hit);
        }
        self.line += length - passed;
    }

    fn read(&mut self, Hit { line, patterns, clue, .. }: Hit) {
        let mut error = None;
        let mut advice = None;
        let mut is_progress = false;
        for &pattern in patterns.iter() {
            match pattern.meaning {
                Meaning::Sign(name) => self.see(name, &line, pattern),
                Meaning::Progress(name) => {
                    self.see(name, &line, pattern);
                    is_progress = true;
                }
                Meaning::GeneralError(name) => {
                    if self.seen(name).is_some_and(|earlier| earlier.last_line <= self.last_progress) {
                        self.seen.remove(name);
                    }
                    self.see(name, &line, pattern);
                    error = Some(pattern);
                }
                Meaning::Advice => advice = Some(pattern),
                Meaning::Herring(why) => {
                    self.herrings.entry(why).or_insert_with(|| Quote::new(&line, pattern));
                }
                Meaning::Exception(_) | Meaning::Clue(_) | Meaning::Product(_) => {}
            }
        }
        if let Some(pattern) = error {
            if self.last_errors.len() < MOST_LAST_ERRORS {
                self.last_errors.push(Quote::new(&line, pattern));
            }
        } else if is_progress {
            self.last_progress = self.line;
            self.last_errors.clear();
        }
        if let Some(pattern) = advice {
            self.attach_advice(&line, pattern);
        }
        if let Some(clue) = clue {
            self.clues.read(&lines::fold(&line), *clue);
        }
    }

    fn see(&mut self, name: &str, line: &str, pattern: &'static Pattern) {
        match self.seen.get_mut(name) {
            Some(sighting) => sighting.last_line = self.line,
            None => self.insert(name, Quote::new(line, pattern)),
        }
    }

    fn insert(&mut self, name: &str, quote: Quote) {
        self.seen.insert(name.into(), Sighting { quote, advice: None, quoted_line: self.line, last_line: self.line });
    }

    fn attach_advice(&mut self, line: &str, pattern: &'static Pattern) {
        for sighting in self.seen.values_mut() {
            let is_near = sighting.last_line > self.last_progress && self.line - sighting.last_line <= ADVICE_DISTANCE;
            if is_near && sighting.advice.is_none() {
                sighting.advice = Some(Quote::new(line, pattern));
            }
        }
    }

    /// A sign from outside the log counts as coming after all of it.
    pub fn raise(&mut self, name: &str, evidence: &str) {
        if !self.seen.contains_key(name) {
            self.insert(name, Quote { line: evidence.into(), pattern: None });
        }
    }

    pub fn finish(mut self) -> Self {
        for (name, evidence) in self.clues.signs() {
            self.raise(name, &evidence);
        }
        self
    }

    pub fn seen(&self, name: &str) -> Option<&Sighting> {
        self.seen.get(name)
    }

    pub fn lines_after(&self, sighting: &Sighting) -> u64 {
        self.line - sighting.last_line
    }

    pub fn last_errors(&self) -> Vec<String> {
        self.last_errors.iter().map(Quote::text).collect()
    }

    /// The cure that the program printed with the errors that it ended on.
    pub fn advice_with_last_errors(&self) -> Option<String> {
        let recent = self.seen.values().filter(|sighting| sighting.quoted_line > self.last_progress);
        recent.filter(|sighting| sighting.advice.is_some()).min_by_key(|sighting| sighting.quoted_line)?.advice()
    }

    pub fn reported_ending(&self) -> Option<Ending> {
        self.clues.ending
    }

    pub fn build_number(&self) -> Option<u64> {
        self.clues.build_number
    }

    pub fn herrings(&self) -> Vec<RedHerring> {
        self.herrings.iter().map(|(why, quote)| RedHerring { line: quote.text(), why }).collect()
    }
}
