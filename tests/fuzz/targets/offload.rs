#![no_main]

use gfxup_fuzz::elf::offload;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    offload::read(std::io::Cursor::new(bytes), 0..bytes.len() as u64);
});
