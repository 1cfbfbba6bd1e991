#![no_main]

use gfxup_fuzz::diagnose::Scanner;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut scanner = Scanner::default();
    scanner.feed(bytes);
    scanner.conclude(None);
});
