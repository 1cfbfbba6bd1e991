#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use gfxup_fuzz::workload::Workload;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let words: Vec<_> = bytes.split(|byte| *byte == b' ').map(|word| OsString::from_vec(word.into())).collect();
    if let Ok(workload) = Workload::new("name".parse().unwrap(), &words, "/nowhere".as_ref(), 15) {
        assert!(!workload.arguments.iter().any(|word| word == "--api-key" || word.starts_with("--hf-token=")));
    }
});
