//! Which signs and red herrings a log has shown so far, and where.

use std::collections::{BTreeMap, HashMap};

use super::RedHerring;
use super::clues::Clues;
use super::lines;
use super::matcher::{Hit, Meaning, Pattern};
use crate::process::Ending;
use crate::text;

pub struct Sighting {
    /// The first line that showed it.
    pub text: String,
    pub last_line: u64,
}

#[derive(Default)]
pub struct Signs {
    line: u64,
    seen: HashMap<String, Sighting>,
    herrings: BTreeMap<&'static str, String>,
    clues: Clues,
}

impl Signs {
    pub fn read(&mut self, Hit { line, patterns, clue }: Hit) {
        self.line += 1;
        let is_herring = patterns.iter().any(|pattern| matches!(pattern.meaning, Meaning::Herring(_)));
        for pattern in patterns.iter() {
            match pattern.meaning {
                Meaning::Sign("complaint") if is_herring => {}
                Meaning::Sign(name) => match self.seen.get_mut(name) {
                    Some(sighting) => sighting.last_line = self.line,
                    None => self.raise(name, &quote(&line, pattern)),
                },
                Meaning::Herring(why) => drop(self.herrings.entry(why).or_insert_with(|| quote(&line, pattern))),
                Meaning::Clue(_) | Meaning::Product(_) => {}
            }
        }
        if let Some(clue) = clue {
            self.clues.read(&lines::fold(&line), *clue);
        }
    }

    /// A sign from outside the log counts as coming after all of it.
    pub fn raise(&mut self, name: &str, evidence: &str) {
        self.seen
            .entry(name.into())
            .or_insert_with(|| Sighting { text: text::excerpt(evidence), last_line: self.line });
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

    pub fn reported_ending(&self) -> Option<Ending> {
        self.clues.ending
    }

    pub fn build_number(&self) -> Option<u64> {
        self.clues.build_number
    }

    pub fn herrings(&self) -> Vec<RedHerring> {
        self.herrings.iter().map(|(why, line)| RedHerring { line: line.clone(), why }).collect()
    }
}

/// Returns the line, or of a long one the part where `pattern` matches.
fn quote(line: &str, pattern: &Pattern) -> String {
    let line = lines::fold(line);
    let mut start = 0;
    if line.len() > 300
        && let Some(found) = pattern.regex().find(line.as_bytes())
    {
        start = found.start().saturating_sub(80);
    }
    text::excerpt(&String::from_utf8_lossy(&line.as_bytes()[start..]))
}
