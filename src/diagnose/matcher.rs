//! Finds the patterns of the manifest that one line matches.
//!
//! A server's log repeats a few lines with other numbers in them. So all the patterns are first matched against the
//! line's shape, in which every digit is 0, and each thread remembers the answer for that shape. Only the few patterns
//! that name particular digits are then matched against the line itself.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::HashMap;
use regex::bytes::{Regex, RegexSet, RegexSetBuilder};

use super::clues::{self, Clue};
use super::lines;
use super::pattern::{compile, shape_of_pattern, write_shape};
use crate::manifests::failures::FAILURES;

/// A line of more bytes than this seldom comes again, and is matched in a way that needs fewer states.
const LONG_LINE: usize = 400;
/// A thread forgets all its shapes when it has this many, which bounds its memory.
const MOST_SHAPES: usize = 8192;

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(all_patterns);
static FOR_SHORT_LINES: LazyLock<Sieve> = LazyLock::new(|| Sieve::new(|_| false));
static FOR_LONG_LINES: LazyLock<Sieve> = LazyLock::new(|| Sieve::new(has_gap));

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Sign(&'static str),
    /// A sign that the run is getting on.
    Progress(&'static str),
    /// A sign that something went wrong, which does not say what.
    GeneralError(&'static str),
    /// The sign of this name does not count on this line.
    Exception(&'static str),
    /// The program suggests a cure.
    Advice,
    Herring(&'static str),
    /// The place of one of `clues::TRIGGERS`.
    Clue(usize),
    Product(usize),
}

pub struct Pattern {
    text: &'static str,
    pub meaning: Meaning,
    /// Only a pattern that names particular digits has a shape that differs from it.
    shape: Option<String>,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    fn new(text: &'static str, meaning: Meaning) -> Self {
        Self { text, meaning, shape: shape_of_pattern(text), compiled: OnceLock::new() }
    }

    pub fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| compile(self.text))
    }

    fn shape(&self) -> &str {
        self.shape.as_deref().unwrap_or(self.text)
    }
}

fn all_patterns() -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for (name, texts) in &FAILURES.signs {
        let meaning = if FAILURES.progress.contains(name) {
            Meaning::Progress(name)
        } else if FAILURES.general_errors.contains(name) {
            Meaning::GeneralError(name)
        } else {
            Meaning::Sign(name)
        };
        patterns.extend(texts.iter().map(|text| Pattern::new(text, meaning)));
    }
    for (name, texts) in &FAILURES.exceptions {
        patterns.extend(texts.iter().map(|text| Pattern::new(text, Meaning::Exception(name))));
    }
    patterns.extend(FAILURES.own_advice.iter().map(|text| Pattern::new(text, Meaning::Advice)));
    for herring in &FAILURES.herrings {
        patterns.push(Pattern::new(&herring.pattern, Meaning::Herring(&herring.why)));
    }
    for (place, product) in FAILURES.products.iter().enumerate() {
        patterns.push(Pattern::new(&product.pattern, Meaning::Product(place)));
    }
    for (place, trigger) in clues::TRIGGERS.into_iter().enumerate() {
        patterns.push(Pattern::new(trigger, Meaning::Clue(place)));
    }
    patterns
}

/// In a set, each pattern with a gap such as `.*` doubles the number of states for the rest of the line.
fn has_gap(pattern: &str) -> bool {
    pattern.contains(".*") || (pattern.contains("[^") && pattern.contains("]*"))
}

/// The shapes of all the patterns, compiled.
struct Sieve {
    set: RegexSet,
    in_set: Vec<&'static Pattern>,
    apart: Vec<(Regex, &'static Pattern)>,
}

impl Sieve {
    fn new(is_apart: fn(&str) -> bool) -> Self {
        let (apart, in_set): (Vec<_>, Vec<_>) = PATTERNS.iter().partition(|pattern| is_apart(pattern.text));
        let set = RegexSetBuilder::new(in_set.iter().map(|pattern| pattern.shape()))
            .case_insensitive(true)
            .unicode(false)
            .dfa_size_limit(12 << 20)
            .build()
            .expect("the tests compile every pattern");
        Self { set, in_set, apart: apart.into_iter().map(|pattern| (compile(pattern.shape()), pattern)).collect() }
    }

    /// Returns the patterns that could match some line with the same shape as `line`.
    fn candidates(&self, line: &str) -> Vec<&'static Pattern> {
        let mut shape = Vec::new();
        write_shape(line, &mut shape);
        let mut candidates = Vec::new();
        let matches = self.set.matches(&shape);
        if matches.matched_any() {
            candidates.extend(matches.iter().map(|place| self.in_set[place]));
        }
        for (regex, pattern) in &self.apart {
            if regex.is_match(&shape) {
                candidates.push(pattern);
            }
        }
        candidates
    }
}

pub fn warm_up() {
    LazyLock::force(&FOR_SHORT_LINES);
}

/// A line that bears on something. Finding these takes the time, and needs no other line.
pub struct Hit<'a> {
    /// How many raw lines came before this one in its batch.
    pub place: u64,
    /// The line is not folded yet, since few hits are ever quoted.
    pub line: Cow<'a, str>,
    pub patterns: Arc<[&'static Pattern]>,
    pub clue: Option<Box<Clue>>,
}

/// Returns the hits among some raw lines, in order.
pub fn hits<'a>(raw_lines: &[&'a str]) -> Vec<Hit<'a>> {
    let mut hits = Vec::new();
    MEMORY.with_borrow_mut(|memory| {
        for (place, raw) in (0..).zip(raw_lines) {
            lines::unescape(raw, |line| hits.extend(memory.hit(place, line)));
        }
    });
    hits
}

#[derive(Default)]
struct Memory {
    /// The patterns that every line of a shape matches, whatever its digits are.
    answers: HashMap<Vec<u8>, Arc<[&'static Pattern]>>,
    /// The shape of the current line, kept here to save an allocation for each line.
    shape: Vec<u8>,
}

impl Memory {
    fn hit<'a>(&mut self, place: u64, line: Cow<'a, str>) -> Option<Hit<'a>> {
        write_shape(&line, &mut self.shape);
        if let Some(patterns) = self.answers.get(&self.shape) {
            if patterns.is_empty() {
                return None;
            }
            return Some(Hit { place, line, patterns: Arc::clone(patterns), clue: None });
        }

        let folded = lines::fold(&line);
        let sieve: &Sieve = if folded.len() > LONG_LINE { &FOR_LONG_LINES } else { &FOR_SHORT_LINES };
        let mut patterns = sieve.candidates(&folded);
        let depends_on_digits = patterns.iter().any(|pattern| pattern.shape.is_some());
        patterns.retain(|pattern| pattern.shape.is_none() || pattern.regex().is_match(folded.as_bytes()));
        let clue = clue(&folded, &patterns);
        let patterns = without_exceptions(&patterns);

        if !depends_on_digits && clue.is_none() && line.len() <= LONG_LINE {
            if self.answers.len() == MOST_SHAPES {
                self.answers.clear();
            }
            self.answers.insert(self.shape.clone(), Arc::clone(&patterns));
        }
        if patterns.is_empty() && clue.is_none() {
            return None;
        }
        Some(Hit { place, line, patterns, clue })
    }
}

/// Drops the signs that have an exception on this line. On a red herring, general errors and advice are dropped too.
fn without_exceptions(patterns: &[&'static Pattern]) -> Arc<[&'static Pattern]> {
    let mut excepted = Vec::new();
    let mut is_herring = false;
    for pattern in patterns {
        match pattern.meaning {
            Meaning::Exception(name) => excepted.push(name),
            Meaning::Herring(_) => is_herring = true,
            _ => {}
        }
    }
    let kept = patterns.iter().copied().filter(|pattern| match pattern.meaning {
        Meaning::Sign(name) | Meaning::Progress(name) => !excepted.contains(&name),
        Meaning::GeneralError(name) => !is_herring && !excepted.contains(&name),
        Meaning::Advice => !is_herring,
        Meaning::Exception(_) => false,
        Meaning::Herring(_) | Meaning::Clue(_) | Meaning::Product(_) => true,
    });
    kept.collect()
}

fn clue(line: &str, patterns: &[&Pattern]) -> Option<Box<Clue>> {
    let mut triggers = Vec::new();
    let mut products = Vec::new();
    for pattern in patterns {
        match pattern.meaning {
            Meaning::Clue(place) => triggers.push(place),
            Meaning::Product(place) => products.push(place),
            _ => {}
        }
    }
    Clue::of(line, &triggers, products.into_iter().min()).map(Box::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_excludes_a_particular_digit() {
        let negated_class = compile(r"\[\^[^\]]*\]");
        for pattern in PATTERNS.iter() {
            for class in negated_class.find_iter(pattern.text.as_bytes()) {
                assert_eq!(shape_of_pattern(&pattern.text[class.range()]), None, "{}", pattern.text);
            }
        }
    }

    #[test]
    fn lines_of_one_shape_are_told_apart_by_their_digits() {
        let lines = ["offloaded 5/33 layers", "offloaded 0/33 layers", "offloaded 5/33 layers"];
        let mut signs = Vec::new();
        for hit in hits(&lines) {
            for pattern in hit.patterns.iter() {
                if let Meaning::Sign(name) | Meaning::Progress(name) = pattern.meaning {
                    signs.push(name);
                }
            }
        }
        assert_eq!(signs, ["layers-offloaded", "nothing-offloaded", "layers-offloaded"]);
    }
}
