#![no_main]

use gfxup_fuzz::elf::kpack;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    kpack::search_paths(bytes);
});
