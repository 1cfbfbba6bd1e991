//! Each parser against real files, and against damaged copies of them.

use std::io::{Cursor, Write};
use std::process::Command;

use proptest::prelude::*;

use crate::elf::cache::Cache;
use crate::elf::kpack;
use crate::elf::object::Object;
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

#[test]
fn the_loaders_cache_reads_as_ldconfig_prints_it() {
    let cache = Cache::parse(fs_err::read("/etc/ld.so.cache").unwrap());
    let printed = String::from_utf8(Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout).unwrap();
    let native = printed
        .lines()
        .filter(|line| line.contains("64)"))
        .filter_map(|line| Some((line.split_whitespace().next()?, line.split_once(" => ")?.1)));
    let mut entries: Vec<_> = native.collect();
    entries.dedup_by_key(|(soname, _)| *soname);
    assert!(entries.len() > 20);
    for (soname, path) in entries {
        assert_eq!(cache.find(soname, &[]), Some(path.into()));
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
    fn a_damaged_program_is_read_only_if_it_starts_as_elf(bytes in damaged(fs_err::read("/bin/true").unwrap())) {
        prop_assert!(Object::parse(&bytes).is_err() || bytes.starts_with(b"\x7fELF"));
    }

    #[test]
    fn a_damaged_cache_invents_no_library(bytes in damaged(fs_err::read("/etc/ld.so.cache").unwrap())) {
        prop_assert_eq!(Cache::parse(bytes).find("libnobody-has.so.1", &["x86-64-v3"]), None);
    }

    #[test]
    fn a_kpack_reference_yields_only_its_own_text(bytes in prop_oneof![Just(REFERENCE.to_vec()), damaged(REFERENCE.into())]) {
        let paths = kpack::search_paths(&bytes);
        prop_assert!(bytes != REFERENCE || paths == Some(vec!["k/@GFXARCH@.kpack".into()]));
        prop_assert!(paths.iter().flatten().all(|path| String::from_utf8_lossy(&bytes).contains(path)));
    }
}
