#![no_main]

use gfxup_fuzz::archive;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let outer = tempfile::tempdir().unwrap();
    let (file, into) = (outer.path().join("archive"), outer.path().join("into"));
    std::fs::write(&file, bytes).unwrap();
    std::fs::create_dir(&into).unwrap();
    if let Ok(unpacked) = archive::unpack_file(&file, None, &into) {
        for name in unpacked.inventory.0.keys() {
            assert!(into.join(name).canonicalize().map_or(true, |real| real.starts_with(&into)));
        }
    }
    assert_eq!(outer.path().read_dir().unwrap().count(), 2);
});
