//! Each parser against real files, and against damaged copies of them.

use std::io::{Cursor, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;

use crate::elf::cache::Cache;
use crate::elf::kpack;
use crate::elf::object::{Defect, Object};
use crate::elf::offload::{self, DeviceCode};
use crate::seeded::{self, damaged, fixture};

const HIPCC_OUTPUTS: [&str; 5] = ["plain", "ccob2", "ccob3", "xnack", "generic"];
const REFERENCE: &[u8] = b"\x82\xabkernel_name\xa1k\xb2kpack_search_paths\x91\xb1k/@GFXARCH@.kpack";

fn fatbin(name: &str) -> Vec<u8> {
    fixture(&format!("hip/{name}.fatbin"))
}

fn read(section: &[u8]) -> DeviceCode {
    offload::read(Cursor::new(section), 0..section.len() as u64)
}

/// No compiler at hand writes version 1 any more. It differs in having no length, and in using zlib.
fn version_1(plain: &[u8]) -> Vec<u8> {
    let header = [&b"CCOB\x01\0\0\0"[..], &(plain.len() as u32).to_le_bytes(), &[0; 8]].concat();
    let mut zlib = flate2::write::ZlibEncoder::new(header, flate2::Compression::fast());
    zlib.write_all(plain).unwrap();
    zlib.finish().unwrap()
}

#[test]
fn hipccs_outputs_list_what_the_offload_bundler_lists() {
    for name in HIPCC_OUTPUTS {
        let listed = String::from_utf8(fixture(&format!("hip/{name}.targets"))).unwrap();
        let expected: Vec<_> =
            listed.lines().filter_map(|line| line.strip_prefix("hipv4-amdgcn-amd-amdhsa--")).collect();
        let code = read(&fatbin(name));
        assert_eq!((code.unread, code.groups.len()), (None, 1), "{name}");
        assert_eq!(code.groups[0].0.iter().map(|id| &id.0).collect::<Vec<_>>(), expected);
    }
}

/// Each soname with the file that `ldconfig` prints for it.
static LDCONFIG: LazyLock<Vec<(String, PathBuf)>> = LazyLock::new(|| {
    let printed = String::from_utf8(Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout).unwrap();
    let native = printed.lines().filter(|line| line.contains("64)"));
    let mut entries: Vec<(String, PathBuf)> = native
        .filter_map(|line| Some((line.split_whitespace().next()?.into(), line.split_once(" => ")?.1.into())))
        .collect();
    entries.dedup_by_key(|(soname, _)| soname.clone());
    entries
});

/// What `readelf` says of `/bin/true`: the libraries that it needs, and where its loaded bytes end.
static READELF: LazyLock<(Vec<String>, usize)> = LazyLock::new(|| {
    let printed =
        String::from_utf8(Command::new("readelf").args(["-dlW", "/bin/true"]).output().unwrap().stdout).unwrap();
    let needed =
        printed.lines().filter_map(|line| Some(line.split_once("(NEEDED)")?.1.split(['[', ']']).nth(1)?.into()));
    let number = |word: &str| usize::from_str_radix(&word[2..], 16).unwrap();
    let rows = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let ends = rows.filter(|row| row.first() == Some(&"LOAD")).map(|row| number(row[1]) + number(row[4]));
    (needed.collect(), ends.max().unwrap())
});

#[test]
fn the_loaders_cache_reads_as_ldconfig_prints_it() {
    let cache = Cache::parse(fs_err::read("/etc/ld.so.cache").unwrap());
    assert!(LDCONFIG.len() > 20);
    for (soname, path) in &*LDCONFIG {
        assert_eq!(cache.find(soname, &[]).as_ref(), Some(path));
    }
}

proptest! {
    #![proptest_config(seeded::cases(400))]

    #[test]
    fn every_bundle_of_a_section_is_counted(bundles in prop::collection::vec((0..6usize, 0..5000usize), 1..6)) {
        let bundle = |kind: usize| HIPCC_OUTPUTS.get(kind).map_or_else(|| version_1(&fatbin("plain")), |name| fatbin(name));
        let code = read(&bundles.iter().flat_map(|(kind, padding)| [bundle(*kind), vec![0; *padding]].concat()).collect::<Vec<_>>());
        prop_assert_eq!((code.unread, code.groups.iter().map(|(_, count)| count).sum::<usize>()), (None, bundles.len()));
    }

    #[test]
    fn a_damaged_bundle_yields_no_more_than_was_there(bytes in prop::sample::select(&HIPCC_OUTPUTS[..]).prop_flat_map(|name| damaged(fatbin(name)))) {
        prop_assert!(read(&bytes).groups.iter().map(|(_, count)| count).sum::<usize>() <= 1);
    }

    #[test]
    fn a_cut_program_is_truncated_exactly_when_readelf_says_that_loaded_bytes_are_lost(place: Index, is_near_the_end: bool) {
        let (bytes, (needed, loaded)) = (fs_err::read("/bin/true").unwrap(), &*READELF);
        let start = if is_near_the_end { loaded - 64 } else { 4 };
        let length = start + place.index(bytes.len() - start);
        let expected = if length < *loaded { Err(Defect::Truncated) } else { Ok(needed.clone()) };
        prop_assert_eq!(Object::parse(&bytes[..length]).map(|object| object.needed), expected);
    }

    #[test]
    fn a_spoiled_entry_of_the_cache_loses_its_own_library_alone(entry: Index, junk: [u8; 24], sought: Index) {
        let mut bytes = fs_err::read("/etc/ld.so.cache").unwrap();
        let number = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
        let start = 48 + 24 * entry.index(number(20));
        let spoiled = std::ffi::CStr::from_bytes_until_nul(&bytes[number(start + 4)..]).unwrap().to_str().unwrap().to_owned();
        bytes[start..start + 24].copy_from_slice(&junk);
        let (soname, path) = sought.get(&LDCONFIG);
        prop_assume!(*soname != spoiled);
        prop_assert_eq!(Cache::parse(bytes).find(soname, &[]), Some(path.clone()));
    }

    #[test]
    fn a_kpack_reference_yields_only_its_own_text(bytes in prop_oneof![Just(REFERENCE.to_vec()), damaged(REFERENCE.into())]) {
        let paths = kpack::search_paths(&bytes);
        prop_assert!(bytes != REFERENCE || paths == Some(vec!["k/@GFXARCH@.kpack".into()]));
        prop_assert!(paths.iter().flatten().all(|path| String::from_utf8_lossy(&bytes).contains(path)));
    }
}
