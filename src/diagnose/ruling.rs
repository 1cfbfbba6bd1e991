//! Picks the rule that explains a log, and says how sure that is.
//!
//! The first rule that holds names the cause. If the server went on to finish a request after that rule's line, it
//! outlived that failure, and a later failure is explained in its place. A cause comes before its effects, so a rule
//! is only certain if no other certain cause showed itself earlier.

use super::signs::{Sighting, Signs};
use crate::error::Cause;
use crate::manifests::failures::{FAILURES, Rule};

/// A rule that holds, with a sighting for each of its conditions.
pub struct Ruling<'a> {
    pub rule: &'static Rule,
    pub sightings: Vec<&'a Sighting>,
    pub is_certain: bool,
}

pub fn decide(signs: &Signs) -> Option<Ruling<'_>> {
    let mut holding: Vec<_> = FAILURES.rules.iter().filter_map(|rule| Ruling::of(rule, signs)).collect();
    let last_answer = signs.seen("generating").map_or(0, |sighting| sighting.last_line);
    let mut place = 0;
    if holding.first()?.sightings[0].last_line < last_answer {
        place = holding.iter().position(|ruling| ruling.is_failure_after(last_answer)).unwrap_or(0);
    }
    let mut chosen = holding.remove(place);
    if holding.iter().any(|other| other.could_have_caused(&chosen) && other.sightings[0].last_line > last_answer) {
        chosen.is_certain = false;
    }
    Some(chosen)
}

impl<'a> Ruling<'a> {
    fn of(rule: &'static Rule, signs: &'a Signs) -> Option<Self> {
        let mut sightings = Vec::new();
        for alternatives in &rule.when {
            sightings.push(alternatives.split('|').find_map(|sign| signs.seen(sign))?);
        }
        let deciding = sightings.first()?;
        if rule.in_last_lines.is_some_and(|count| signs.lines_after(deciding) >= count) {
            return None;
        }
        let line = deciding.last_line;
        let is_excused = rule.unless.iter().any(|sign| signs.seen(sign).is_some())
            || rule.unless_later.iter().any(|sign| signs.seen(sign).is_some_and(|later| later.last_line > line));
        if is_excused { None } else { Some(Self { rule, sightings, is_certain: rule.certain }) }
    }

    fn is_failure_after(&self, line: u64) -> bool {
        let deciding = self.sightings[0];
        deciding.is_from_log() && deciding.last_line > line && self.rule.cause != Cause::UNKNOWN
    }

    fn could_have_caused(&self, other: &Self) -> bool {
        self.is_certain
            && self.rule.cause != other.rule.cause
            && other.sightings.iter().all(|sighting| sighting.is_from_log())
            && self.first_line() < other.first_line()
    }

    fn first_line(&self) -> Option<u64> {
        self.sightings.iter().map(|sighting| sighting.quoted_line).min()
    }
}
