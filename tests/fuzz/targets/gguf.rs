#![no_main]

use gfxup_fuzz::diagnose::gguf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gguf::defect(std::io::Cursor::new(bytes));
});
