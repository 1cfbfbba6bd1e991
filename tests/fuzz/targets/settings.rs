#![no_main]

use gfxup_fuzz::store::config::Config;
use gfxup_fuzz::publisher::edited::Edited;
use gfxup_fuzz::publisher::pinned;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Config::parse(&Edited::new(bytes, "config"));
    if let Ok(read) = pinned::parse(bytes, "lock") {
        let again = pinned::parse(pinned::render("", read.clone()).as_bytes(), "lock").unwrap();
        assert_eq!((again.assets, again.wheels), (read.assets, read.wheels));
    }
});
