//! `manifests/targets.toml`.

use serde::Deserialize;

use crate::gfx::Gfx;

super::embed!(TARGETS: Targets = "targets.toml");

#[derive(Deserialize)]
pub struct Targets {
    target: Vec<Target>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub gfx: Gfx,
    #[serde(default)]
    integrated: bool,
    #[serde(default)]
    pci_ids: Vec<String>,
    #[serde(default)]
    apu_ids: Vec<String>,
    #[serde(default)]
    gc: Vec<String>,
    pub generic: Option<String>,
    #[serde(default)]
    overrides: Vec<Gfx>,
    pub min_rocm: Option<semver::Version>,
    #[serde(default)]
    pub vulkan_only: bool,
    #[serde(default)]
    pub prefers_vulkan: bool,
}

impl Target {
    pub fn is_integrated(&self, pci_id: Option<u16>) -> bool {
        self.integrated || pci_id.is_some_and(|id| lists(&self.apu_ids, id))
    }
}

pub fn by_gfx(gfx: Gfx) -> Option<&'static Target> {
    TARGETS.target.iter().find(|target| target.gfx == gfx)
}

pub fn by_pci_id(id: u16) -> Option<&'static Target> {
    TARGETS.target.iter().find(|target| lists(&target.pci_ids, id))
}

pub fn by_gc(version: &str) -> Option<&'static Target> {
    TARGETS.target.iter().find(|target| target.gc.iter().any(|gc| gc == version))
}

/// The targets that one `HSA_OVERRIDE_GFX_VERSION`, which applies to every GPU, may give to all of `targets`.
pub fn substitutes(targets: &[Gfx]) -> Vec<Gfx> {
    let of = |gfx: Gfx| by_gfx(gfx).map_or(&[][..], |target| &target.overrides);
    let mut found = Vec::new();
    for substitute in targets.iter().flat_map(|gfx| of(*gfx)) {
        if !found.contains(substitute) && targets.iter().all(|gfx| gfx == substitute || of(*gfx).contains(substitute)) {
            found.push(*substitute);
        }
    }
    found
}

/// Whether overriding `real` as `posed` has a chance: the table says so, or they differ only in their last digit.
pub fn may_pose_as(real: Gfx, posed: Gfx) -> bool {
    let family = |gfx| by_gfx(gfx).and_then(|target| target.generic.as_ref());
    let is_sibling = real.generation() == posed.generation() && family(real).is_some() && family(real) == family(posed);
    real == posed || is_sibling || substitutes(&[real]).contains(&posed)
}

fn lists(ranges: &[String], id: u16) -> bool {
    ranges.iter().any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((u16::from_str_radix(first, 16), u16::from_str_radix(last, 16)), (Ok(a), Ok(b)) if (a..=b).contains(&id))
    })
}

pub fn all() -> Vec<Gfx> {
    TARGETS.target.iter().map(|target| target.gfx).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn substitutes_of(names: &[&str]) -> String {
        crate::text::list(substitutes(&names.iter().map(|name| name.parse().unwrap()).collect::<Vec<_>>()))
    }

    #[test]
    fn an_override_must_suit_every_gpu() {
        assert_eq!(substitutes_of(&["gfx1103"]), "gfx1102, gfx1100");
        assert_eq!(substitutes_of(&["gfx1030", "gfx1031"]), "gfx1030");
        assert_eq!(substitutes_of(&["gfx1031", "gfx1100"]), "");
    }

    #[test]
    fn no_override_crosses_an_architecture() {
        for target in &TARGETS.target {
            assert!(
                target.overrides.iter().all(|other| by_gfx(*other).unwrap().generic == target.generic),
                "{}",
                target.gfx
            );
        }
    }
}
