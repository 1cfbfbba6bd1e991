#![no_main]

use gfxup_fuzz::llama::{Help, Line, Pasted};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let pasted = Pasted::parse(&text.split(' ').map(String::from).collect::<Vec<_>>());
    let line = Line::new(&pasted.arguments, &pasted.variables, "/nowhere".as_ref());
    let trial = line.settings().for_trial(&Help::parse(text));
    assert!(!trial.all.iter().any(|setting| setting.is("--api-key") || setting.is("--tools")));
});
