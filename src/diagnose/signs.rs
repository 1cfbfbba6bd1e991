//! Matches lines against the signs and red herrings of the manifest.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexSet, RegexSetBuilder, SetMatches};

use super::RedHerring;
use super::clues::{self, Clue, Clues};
use super::pattern::compile;
use crate::manifests::failures::FAILURES;
use crate::process::Ending;
use crate::text;

enum Meaning {
    Sign(&'static str),
    Herring(&'static str),
    /// The place of one of `clues::TRIGGERS`.
    Clue(usize),
    Product(usize),
}

struct Patterns {
    set: RegexSet,
    apart: Vec<Regex>,
    /// Of the set's patterns, then of those apart.
    meanings: Vec<(&'static str, Meaning)>,
}

const LONG_LINE: usize = 400;

static FOR_SHORT_LINES: LazyLock<Patterns> = LazyLock::new(|| Patterns::new(|_| false));
/// In the set, each pattern with a gap such as `.*` doubles its states for the rest of the line.
static FOR_LONG_LINES: LazyLock<Patterns> = LazyLock::new(|| {
    Patterns::new(|pattern| pattern.contains(".*") || (pattern.contains("[^") && pattern.contains("]*")))
});

impl Patterns {
    fn new(is_apart: fn(&str) -> bool) -> Self {
        let signs = FAILURES
            .signs
            .iter()
            .flat_map(|(name, patterns)| patterns.iter().map(|pattern| (pattern.as_str(), Meaning::Sign(name))));
        let herrings =
            FAILURES.herrings.iter().map(|herring| (herring.pattern.as_str(), Meaning::Herring(&herring.why)));
        let products = FAILURES
            .products
            .iter()
            .zip(0..)
            .map(|(product, place)| (product.pattern.as_str(), Meaning::Product(place)));
        let clues = products.chain(clues::TRIGGERS.into_iter().zip((0..).map(Meaning::Clue)));
        let (apart, together): (Vec<_>, Vec<_>) =
            signs.chain(herrings).chain(clues).partition(|(pattern, _)| is_apart(pattern));
        let mut set = RegexSetBuilder::new(together.iter().map(|(pattern, _)| pattern));
        Self {
            set: set
                .case_insensitive(true)
                .unicode(false)
                .dfa_size_limit(12 << 20)
                .build()
                .expect("the tests compile every pattern"),
            apart: apart.iter().map(|(pattern, _)| compile(pattern)).collect(),
            meanings: together.into_iter().chain(apart).collect(),
        }
    }

    fn matching<'a>(&'a self, line: &str) -> impl Iterator<Item = &'a (&'static str, Meaning)> {
        let apart = (self.set.len()..).zip(&self.apart).filter(|(_, pattern)| pattern.is_match(line.as_bytes()));
        // Most lines match nothing, and are spared the walk over every pattern.
        let together = Some(self.set.matches(line.as_bytes())).filter(SetMatches::matched_any);
        together.into_iter().flatten().chain(apart.map(|(index, _)| index)).map(|index| &self.meanings[index])
    }
}

pub fn warm_up() {
    LazyLock::force(&FOR_SHORT_LINES);
}

/// A line that bears on something. Finding these takes the time, and needs no other line.
pub struct Hit {
    line: String,
    matching: Vec<&'static (&'static str, Meaning)>,
    clue: Option<Box<Clue>>,
}

impl Hit {
    pub fn of(line: &str) -> Option<Self> {
        let patterns: &Patterns = if line.len() > LONG_LINE { &FOR_LONG_LINES } else { &FOR_SHORT_LINES };
        let matching: Vec<_> = patterns.matching(line).collect();
        let (mut triggers, mut product) = (Vec::new(), None);
        for (_, meaning) in &matching {
            match *meaning {
                Meaning::Clue(place) => triggers.push(place),
                Meaning::Product(place) => product = Some(product.map_or(place, |first: usize| first.min(place))),
                Meaning::Sign(_) | Meaning::Herring(_) => {}
            }
        }
        let clue = Clue::of(line, &triggers, product).map(Box::new);
        (!matching.is_empty() || clue.is_some()).then(|| Self { line: line.into(), matching, clue })
    }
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
    pub fn read(&mut self, Hit { line, matching, clue }: Hit) {
        let line = line.as_str();
        self.line += 1;
        let is_herring = matching.iter().any(|(_, meaning)| matches!(meaning, Meaning::Herring(_)));
        for (pattern, meaning) in matching {
            match *meaning {
                Meaning::Sign("complaint") if is_herring => {}
                Meaning::Sign(name) => match self.seen.get_mut(name) {
                    Some(sighting) => sighting.last_line = self.line,
                    None => self.raise(name, &quote(line, pattern)),
                },
                Meaning::Herring(why) => drop(self.herrings.entry(why).or_insert_with(|| quote(line, pattern))),
                Meaning::Clue(_) | Meaning::Product(_) => {}
            }
        }
        if let Some(clue) = clue {
            self.clues.read(line, *clue);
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

/// The line, or of a long one the part where `pattern` matches.
fn quote(line: &str, pattern: &str) -> String {
    let found = (line.len() > 300).then(|| compile(pattern).find(line.as_bytes())).flatten();
    let start = found.map_or(0, |found| found.start().saturating_sub(80));
    text::excerpt(&String::from_utf8_lossy(&line.as_bytes()[start..]))
}
