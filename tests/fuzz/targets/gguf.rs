#![no_main]

use std::io::Cursor;

use gfxup_fuzz::llama::gguf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gguf::defect(Cursor::new(bytes));
    gguf::architecture(Cursor::new(bytes));
    gguf::has_mtp_layers(Cursor::new(bytes));
});
