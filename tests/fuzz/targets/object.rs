#![no_main]

use gfxup_fuzz::elf::object::Object;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Object::parse(bytes);
});
