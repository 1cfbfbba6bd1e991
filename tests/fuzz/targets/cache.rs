#![no_main]

use gfxup_fuzz::elf::cache::Cache;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Cache::parse(bytes.to_vec()).find("libc.so.6", &["x86-64-v3"]);
});
