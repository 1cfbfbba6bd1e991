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

/// The messages of one kind from the source of llama.cpp, ggml and ROCr.
fn messages(kind: &str) -> Vec<String> {
    let table = String::from_utf8([fixture("logs/messages.tsv"), fixture("logs/rocr-messages.tsv")].concat()).unwrap();
    let prefix = format!("{kind}\t");
    let found: Vec<_> = table.lines().filter_map(|row| row.strip_prefix(&prefix)).map(String::from).collect();
    assert!(!found.is_empty(), "{kind}");
    found
}

const HEALTHY_START: &str = "0.01.000.000 I srv load_model: loading model\n0.02.000.000 I srv main: model loaded\n";

/// Returns those messages that are not reported with their line quoted, when a log ends with `prefix` and the message.
fn unreported(kind: &str, prefix: &str) -> Vec<String> {
    let mut missed = messages(kind);
    missed.retain(|message| {
        let diagnosis = diagnose(&format!("{HEALTHY_START}{prefix}{message}\n"), None);
        let start: String = lines::fold(message).chars().take(60).collect();
        let is_herring = !diagnosis.red_herrings.is_empty();
        !is_herring && !diagnosis.evidence.iter().any(|line| line.contains(&start))
    });
    missed
}

#[test]
fn every_error_and_abort_in_the_source_is_a_failure_with_its_line_quoted() {
    for (kind, prefix) in [
        ("error", "0.03.000.000 E "),
        ("abort", ""),
        ("exception", "terminate called after throwing an instance of 'std::runtime_error'\n  what():  "),
        ("exception", "llama_model_load: error loading model: "),
        ("runtime", ""),
    ] {
        assert_eq!(unreported(kind, prefix), [""; 0], "{kind}");
    }
}

#[test]
fn most_errors_are_noticed_without_their_level_too() {
    let missed = unreported("error", "");
    assert!(missed.len() * 4 < messages("error").len(), "{} missed: {missed:#?}", missed.len());
}

#[test]
fn a_warning_in_the_source_is_never_an_unknown_failure() {
    let mut alarms = messages("warning");
    alarms.retain(|message| {
        let diagnosis = diagnose(&format!("{HEALTHY_START}0.03.000.000 W {message}\n"), None);
        // The server only warns of a request that failed, or of a child that died.
        let is_real = message.contains("got exception") || message.contains("exited with status");
        diagnosis.cause.is_some() && diagnosis.root_cause().is_none() && !is_real
    });
    assert_eq!(alarms, [""; 0]);
}

#[test]
fn a_failure_that_the_server_outlived_gives_way_to_a_later_one() {
    let outlived = "cudaMalloc failed: out of memory\nprompt eval time = 5 ms\n";
    assert_eq!(name(&diagnose(outlived, None)), "out-of-vram");
    assert_eq!(name(&diagnose(&format!("{outlived}amdgpu: GPU reset begin!"), None)), "gpu-hang");
}

#[test]
fn a_cause_is_only_probable_when_another_showed_itself_first() {
    let lost = "vk::Queue::submit: ErrorDeviceLost";
    let full = "vk::Device::allocateMemory: ErrorOutOfDeviceMemory";
    assert_eq!(diagnose(&format!("{lost}\n{full}"), None).confidence, Some(Confidence::Certain));
    assert_eq!(diagnose(&format!("{full}\n{lost}"), None).confidence, Some(Confidence::Probable));
}

#[test]
fn an_unknown_failure_quotes_the_last_errors_and_not_an_old_one() {
    let log = "0.01.000.000 E old trouble\nall slots are idle\n0.09.000.000 E new trouble\nSegmentation fault";
    let evidence = diagnose(log, None).evidence.join("\n");
    assert!(evidence.contains("new trouble") && !evidence.contains("old trouble"), "{evidence}");
}

#[test]
fn only_the_advice_that_comes_with_the_failure_is_passed_on() {
    let advice = "try using a bigger --parallel value";
    let with_failure = diagnose(&format!("find_slot: error: no room\n{advice}"), None);
    assert_eq!(with_failure.own_advice.as_deref(), Some(advice));
    let long_before = diagnose(&format!("{advice}\nall slots are idle\nfind_slot: error: no room"), None);
    assert_eq!((name(&long_before).as_str(), long_before.own_advice), ("unknown", None));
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
