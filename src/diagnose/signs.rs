//! Matches lines against the signs and red herrings of the manifest.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use super::RedHerring;
use super::clues::{self, Clues};
use crate::manifests::failures::FAILURES;
use crate::process::Ending;
use crate::text;

enum Meaning {
    Sign(&'static str),
    Herring(&'static str),
    Clue,
}

struct Patterns {
    set: RegexSet,
    meanings: Vec<Meaning>,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let signs = FAILURES
        .signs
        .iter()
        .flat_map(|(name, patterns)| patterns.iter().map(|pattern| (pattern.as_str(), Meaning::Sign(name))));
    let herrings = FAILURES.herrings.iter().map(|herring| (herring.pattern.as_str(), Meaning::Herring(&herring.why)));
    let products = FAILURES.products.iter().map(|product| product.pattern.as_str());
    let clues = products.chain(clues::TRIGGERS).map(|pattern| (pattern, Meaning::Clue));
    let (patterns, meanings): (Vec<_>, _) = signs.chain(herrings).chain(clues).unzip();
    let set = RegexSetBuilder::new(patterns).case_insensitive(true).unicode(false).dfa_size_limit(12 << 20).build();
    Patterns { set: set.expect("the tests compile every pattern of failures.toml"), meanings }
});

pub fn warm_up() {
    LazyLock::force(&PATTERNS);
}

pub fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).case_insensitive(true).unicode(false).build().expect("the tests compile every pattern")
}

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
    pub fn read(&mut self, line: &str) {
        self.line += 1;
        if !line.is_ascii() {
            self.clues.read_scripts(line);
        }
        let mut is_clue = false;
        for index in PATTERNS.set.matches(line.as_bytes()) {
            match PATTERNS.meanings[index] {
                Meaning::Sign(name) => match self.seen.get_mut(name) {
                    Some(sighting) => sighting.last_line = self.line,
                    None => self.raise(name, &quote(line, index)),
                },
                Meaning::Herring(why) => drop(self.herrings.entry(why).or_insert_with(|| quote(line, index))),
                Meaning::Clue => is_clue = true,
            }
        }
        if is_clue {
            self.clues.read(line);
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

    pub fn herrings(&self) -> Vec<RedHerring> {
        self.herrings.iter().map(|(why, line)| RedHerring { line: line.clone(), why }).collect()
    }
}

/// The line, or of a long one the part where pattern number `index` matches.
fn quote(line: &str, index: usize) -> String {
    let found = (line.len() > 300).then(|| compile(&PATTERNS.set.patterns()[index]).find(line.as_bytes())).flatten();
    let start = found.map_or(0, |found| found.start().saturating_sub(80));
    text::excerpt(&String::from_utf8_lossy(&line.as_bytes()[start..]))
}
