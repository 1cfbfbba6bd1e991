use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;
use tar::EntryType;

use super::*;
use crate::seeded::{self, damaged};

const TREE: &str = "mkdir -p lib/.kpack; echo code >lib/a.so.1; cp lib/a.so.1 lib/copy; ln -s a.so.1 lib/a.so; \
                    echo kernel >lib/.kpack/k; printf '#!/bin/sh' >tool; chmod +x tool";

/// Packs `TREE` with a real tool, and returns the archive and what was packed.
fn packed_by(command: &str) -> (Vec<u8>, Inventory) {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh").args(["-ec", &format!("{TREE}; {command}")]).current_dir(&folder).output().unwrap();
    assert!(output.status.success());
    (output.stdout, Inventory::scan(folder.path()).unwrap())
}

fn zipped() -> (Vec<u8>, Inventory) {
    packed_by("zip -qry a.zip .; cat a.zip; rm a.zip")
}

/// Whatever the outcome, nothing may appear beside the target folder, and nothing in it may lead out.
fn unpack_safely(bytes: &[u8]) -> (Result<Inventory, Error>, tempfile::TempDir) {
    let outer = tempfile::tempdir().unwrap();
    let file = outer.path().join("archive");
    let into = outer.path().canonicalize().unwrap().join("into");
    fs_err::write(&file, bytes).and_then(|()| fs_err::create_dir(&into)).unwrap();
    let unpacked = unpack_file(&file, None, &into).map(|unpacked| unpacked.inventory);
    assert_eq!(outer.path().read_dir().unwrap().count(), 2);
    if let Ok(inventory) = &unpacked {
        assert_eq!(*inventory, Inventory::scan(&into).unwrap());
        assert!(
            inventory
                .0
                .keys()
                .filter_map(|name| into.join(name).canonicalize().ok())
                .all(|real| real.starts_with(&into))
        );
    }
    (unpacked, outer)
}

#[test]
fn every_format_unpacks_to_what_was_packed_with_copies_stored_once() {
    for (archive, tree) in
        ["tar c .", "tar cz .", "tar c --format=pax . | zstd"].map(packed_by).into_iter().chain([zipped()])
    {
        let (unpacked, outer) = unpack_safely(&archive);
        assert_eq!(unpacked.unwrap(), tree);
        assert_eq!(outer.path().join("into/lib/copy").metadata().unwrap().nlink(), 2);
    }
}

#[test]
fn a_pack_unpacks_to_the_same_tree() {
    let (tree, outer) = unpack_safely(&packed_by("tar c .").0);
    let repacked = pack(&outer.path().join("into"), tree.as_ref().unwrap(), &[], Vec::new()).unwrap();
    assert_eq!(unpack_safely(&repacked).0.unwrap(), tree.unwrap());
}

fn any_path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(vec!["a", "a", "b", "b", "c", ".", ".."]), 1..4)
        .prop_map(|parts| parts.iter().collect())
}

/// Writes the name as it is, which the `tar` crate's own setter refuses to do.
fn header(kind: EntryType, name: &Path, target: &Path) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    let name = name.as_os_str().as_encoded_bytes();
    header.as_old_mut().name[..name.len()].copy_from_slice(name);
    header.set_link_name_literal(target.as_os_str().as_encoded_bytes()).unwrap();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_cksum();
    header.as_bytes().to_vec()
}

proptest! {
    #![proptest_config(seeded::cases(400))]

    #[test]
    fn no_mix_of_links_and_paths_gets_out(entries in prop::collection::vec((0..4usize, any_path(), any_path()), 1..5)) {
        let kinds = [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link];
        let headers: Vec<_> = entries.iter().flat_map(|(kind, name, target)| header(kinds[*kind], name, target)).collect();
        let (unpacked, _folder) = unpack_safely(&[headers, vec![0; 1024]].concat());
        prop_assert!(!matches!(unpacked, Err(Error::Disk(_))));
    }

    #[test]
    fn a_damaged_archive_is_never_blamed_on_the_disk(bytes in prop_oneof![damaged(packed_by("tar c -b1 .").0), damaged(packed_by("tar cz .").0), damaged(zipped().0)]) {
        prop_assert!(!matches!(unpack_safely(&bytes).0, Err(Error::Disk(_))));
    }
}
