use proptest::prelude::*;

use super::*;
use crate::seeded::{self, damaged, fixture};

/// Each a cause and a short log.
fn wordings() -> Vec<(String, String)> {
    let table = String::from_utf8(fixture("logs/wordings.tsv")).unwrap();
    table
        .lines()
        .map(|row| row.split_once('\t').unwrap())
        .map(|(cause, log)| (cause.into(), log.replace("\\n", "\n")))
        .collect()
}

fn name(diagnosis: &Diagnosis) -> String {
    diagnosis.cause.as_ref().map_or("none".into(), Cause::to_string)
}

#[test]
fn every_known_wording_gets_its_cause() {
    let wrong: Vec<_> = wordings()
        .into_iter()
        .map(|(cause, log)| (name(&diagnose(&log, None)), cause, log))
        .filter(|(found, cause, _)| found != cause)
        .collect();
    assert_eq!(wrong, []);
}

#[test]
fn every_known_wording_is_found_in_long_lines_too() {
    for (cause, log) in wordings() {
        let padded = crate::text::join(log.lines().map(|line| format!("{}{line}", "x ".repeat(300))), "\n");
        assert_eq!(name(&diagnose(&padded, None)), cause, "{log}");
    }
}

#[test]
fn a_block_that_several_cores_read_keeps_its_order() {
    let between = "load_tensors: é\n".repeat(LEAST_TO_SHARE / 8);
    let cause = |first, last| name(&diagnose(&format!("{first}\n{between}{last}"), None));
    assert_eq!(cause("std::bad_alloc", "all slots are idle"), "none");
    assert_eq!(cause("all slots are idle", "std::bad_alloc"), "out-of-memory");
}

proptest! {
    #![proptest_config(seeded::cases(300))]

    #[test]
    fn the_cause_does_not_depend_on_how_a_log_arrives(
        (cause, log) in prop::sample::select(wordings()),
        filler in 0..20_000usize,
        chunk in 1..9000usize,
        is_wide: bool,
    ) {
        let log = format!("{}\n{log}", "x ".repeat(filler));
        let bytes = if is_wide { format!("\u{FEFF}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect() } else { log.into_bytes() };
        let mut scanner = Scanner::default();
        bytes.chunks(chunk).for_each(|piece| scanner.feed(piece));
        prop_assert_eq!(name(&scanner.conclude(None)), cause);
    }

    #[test]
    fn evidence_from_a_damaged_log_is_short_and_printable(bytes in damaged(fixture("logs/r9700-igpu-hip-fault/log.txt"))) {
        let mut scanner = Scanner::default();
        scanner.feed(&bytes);
        prop_assert!(scanner.conclude(None).evidence.iter().all(|line| line.chars().count() < 310 && !line.contains(char::is_control)));
    }
}
