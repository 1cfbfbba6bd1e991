use proptest::prelude::*;

use super::*;
use crate::gfx::Backend;
use crate::manifests::publishers::by_name;
use crate::seeded::{self, damaged, fixture};
use crate::select::best_fit;

const MANIFEST: &str = "llama-prebuilt-manifest.json";

fn sample(name: &str) -> Vec<u8> {
    fixture(&format!("publishers/{name}"))
}

fn from_unsloth(tag: &str, manifest: &[u8]) -> Result<Vec<Asset>, String> {
    let tag = tag.parse().unwrap();
    let (files, commit) =
        listing::from_manifest(&tag, &sample("unsloth-llama-prebuilt-sha256.json"), MANIFEST, manifest)?;
    Ok(listing::classify(by_name("unsloth").unwrap(), &tag, commit.as_deref(), files))
}

fn unsloth() -> Vec<Asset> {
    from_unsloth("b10472-mix-4b653db", &sample(&format!("unsloth-{MANIFEST}"))).unwrap()
}

fn from_api(publisher: &str) -> Vec<Asset> {
    let release: api::Release = listing::json(&sample(&format!("release-{publisher}.json"))).unwrap();
    let publisher = by_name(publisher).unwrap();
    let commit = release.commit(publisher.upstream_numbers);
    listing::classify(publisher, &release.tag_name.parse().unwrap(), commit.as_deref(), release.files())
}

fn rocm_for(assets: &[Asset], targets: &[&str]) -> Option<(String, Option<String>)> {
    let targets: Vec<_> = targets.iter().map(|gfx| gfx.parse().unwrap()).collect();
    best_fit(assets, Kind::Prebuilt(Backend::Rocm), &targets, &Default::default())
        .map(|fit| (fit.asset.name, fit.substitute.map(|value| value.to_string())))
}

#[test]
fn each_publishers_listing_gives_linux_builds_with_hashes_and_a_commit() {
    for (assets, ending) in [
        (unsloth(), "gfx120X.tar.gz"),
        (from_api("lemonade"), "gfx120X-x64.zip"),
        (from_api("ggml-org"), "-x64.tar.gz"),
    ] {
        assert!(rocm_for(&assets, &["gfx1201"]).unwrap().0.ends_with(ending));
        for asset in assets {
            assert!(asset.sha256.is_some() && asset.commit.is_some(), "{asset:?}");
            assert!(
                !["win", "macos", "cuda", "arm64", "sycl"].iter().any(|other| asset.name.contains(other)),
                "{}",
                asset.name
            );
        }
    }
}

#[test]
fn lemonades_checksums_name_the_same_files_as_its_api() {
    let files = listing::from_checksums(&sample("lemonade-checksums.txt"));
    let listed = listing::classify(by_name("lemonade").unwrap(), &"b1384".parse().unwrap(), None, files);
    let hashes = |assets: Vec<Asset>| {
        assets.into_iter().map(|asset| (asset.name, asset.sha256)).collect::<std::collections::BTreeMap<_, _>>()
    };
    assert_eq!(hashes(listed), hashes(from_api("lemonade")));
}

#[test]
fn a_family_covers_its_members_and_nothing_that_shares_its_prefix() {
    assert_eq!(rocm_for(&unsloth(), &["gfx1031"]).unwrap().1, None);
    assert_eq!(rocm_for(&unsloth(), &["gfx1036"]).unwrap().1.as_deref(), Some("gfx1030"));
    assert_eq!(rocm_for(&unsloth(), &["gfx1100", "gfx1201"]), None);
    assert!(rocm_for(&from_api("ggml-org"), &["gfx1100", "gfx1201"]).is_some());
}

#[test]
fn only_the_exact_source_archive_is_source() {
    let sources: Vec<_> = unsloth().into_iter().filter(|asset| asset.kind == Kind::Source).collect();
    assert_eq!(sources.len(), 1);
    assert!(sources[0].name.contains(sources[0].commit.as_ref().unwrap()));
}

#[test]
fn hashes_of_another_release_are_not_trusted() {
    assert!(
        from_unsloth("b10069-mix-fb3d4ca", &sample(&format!("unsloth-{MANIFEST}"))).unwrap_err().contains("belongs to")
    );
}

#[test]
fn every_pattern_of_the_manifest_compiles() {
    for publisher in &PUBLISHERS.github {
        assert!(
            publisher.tag.as_ref().unwrap().matches("b1234")
                && publisher.patterns().all(|pattern| pattern.compile("b1").is_ok())
        );
        assert!(listing::classify(publisher, &Tag::of_build(Some(1)), None, Vec::new()).is_empty());
    }
}

#[test]
fn a_forks_assets_are_known_by_the_usual_names() {
    let fork = crate::manifests::publishers::Publisher::fork("github:a/b").unwrap();
    for (name, expected) in [
        ("llama-gfx11-rocm-nightly-20260901-ubuntu-rocm-multiarch-x64.tar.gz", "rocm many"),
        ("llama-b1064-ubuntu-rocm-gfx1151-x64.zip", "rocm 1"),
        ("app-b1-linux-x64-rocm-gfx120X.tar.gz", "rocm 2"),
        ("strix-halo-llamacpp-vulkan-portable.tar.gz", "vulkan 0"),
        ("llama-b1-bin-ubuntu-x64.tar.gz", "cpu 0"),
        ("llama-b1064-windows-rocm-gfx1151-x64.zip", ""),
        ("llama-b1-bin-win-vulkan-x64.zip", ""),
        ("llama-b1-bin-ubuntu-cuda-12-x64.tar.gz", ""),
    ] {
        let file = listing::File { name: name.into(), sha256: None, size: None, targets: Vec::new() };
        let told = |asset: &Asset| {
            format!(
                "{} {}",
                asset.kind,
                Some(asset.targets.len()).filter(|count| *count < 9).map_or("many".into(), |count| count.to_string())
            )
        };
        assert_eq!(
            crate::text::list(listing::classify(&fork, &Tag::of_build(None), None, vec![file]).iter().map(told)),
            expected,
            "{name}"
        );
    }
}

proptest! {
    #![proptest_config(seeded::cases(200))]

    #[test]
    fn a_changed_manifest_is_not_trusted(manifest in damaged(sample(&format!("unsloth-{MANIFEST}")))) {
        prop_assert_eq!(from_unsloth("b10472-mix-4b653db", &manifest).is_ok(), manifest == sample(&format!("unsloth-{MANIFEST}")));
    }

    #[test]
    fn a_damaged_lock_file_names_a_line_or_still_holds_only_safe_hashed_assets(bytes in damaged(pinned::render("", pinned::Pinned { assets: unsloth(), wheels: wheel::pins().take(3).collect() }).into())) {
        match pinned::parse(&bytes, "lock") {
            Ok(pinned) => prop_assert!(pinned.assets.iter().all(|asset| asset.sha256.is_some() && crate::text::is_plain_name(&asset.name))),
            Err(error) => prop_assert!(error.to_string().contains("line ") || error.cause == Cause::UNSUPPORTED_FORMAT),
        }
    }
}
