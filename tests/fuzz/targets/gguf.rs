#![no_main]

use std::io::Cursor;

use gfxup_fuzz::llama::gguf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gguf::defect(Cursor::new(bytes));
    gguf::keys(Cursor::new(bytes));
});
