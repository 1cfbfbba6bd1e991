//! AMD's ROCm wheels. A runtime is the core, the libraries and one device wheel for each target, all of one version.

use std::fmt;
use std::str::FromStr;

use semver::Version;

use super::ARCH;
use crate::digest::Sha256;
use crate::gfx::Gfx;
use crate::manifests::wheels::WHEELS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wheel {
    pub version: Version,
    pub part: Part,
    /// `None` if nobody has vouched for it.
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Core,
    Libraries,
    Device(Gfx),
}

impl Wheel {
    pub fn is(&self, other: &Self) -> bool {
        (&self.version, self.part) == (&other.version, other.part)
    }

    pub fn target(&self) -> Option<Gfx> {
        if let Part::Device(gfx) = self.part { Some(gfx) } else { None }
    }

    pub fn name(&self) -> String {
        format!("{}-{}-py3-none-linux_x86_64.whl", self.package().replace('-', "_"), self.version)
    }

    /// Below AMD's address.
    pub(super) fn path(&self) -> String {
        format!("core/whl-next/{}/{}", self.package(), self.name())
    }

    /// A pin outranks whatever a mirror or a lock file says.
    #[must_use]
    pub fn or_pinned(self) -> Self {
        pins().find(|pin| pin.is(&self)).map_or(self.clone(), |pin| Self { size: pin.size.or(self.size), ..pin })
    }

    fn package(&self) -> String {
        format!("rocm-sdk-{}{}", self.target().map_or("", |_| "device-"), self.part)
    }
}

pub fn pins() -> impl Iterator<Item = Wheel> {
    WHEELS.pins.iter().filter(|_| ARCH == "x86_64").filter_map(|pin| {
        let part = pin.part.parse().ok()?;
        Some(Wheel { version: pin.version.clone(), part, sha256: Some(pin.sha256), size: pin.size })
    })
}

/// The wheels that `targets` need, each as the first of `known` describes it.
pub fn set(known: &[Wheel], version: &Version, targets: &[Gfx]) -> Vec<Wheel> {
    let parts = [Part::Core, Part::Libraries].into_iter().chain(targets.iter().copied().map(Part::Device));
    let bare = parts.map(|part| Wheel { version: version.clone(), part, sha256: None, size: None });
    bare.map(|bare| known.iter().find(|wheel| wheel.is(&bare)).cloned().unwrap_or(bare)).collect()
}

/// The versions of which `known` has all that `targets` need, newest first.
pub fn versions(known: &[Wheel], targets: &[Gfx]) -> Vec<Version> {
    let all: std::collections::BTreeSet<_> = known.iter().map(|wheel| &wheel.version).collect();
    let is_whole = |version: &&Version| set(known, version, targets).iter().all(|wheel| wheel.sha256.is_some());
    all.into_iter().rev().filter(is_whole).cloned().collect()
}

pub fn size(wheels: &[Wheel]) -> Option<u64> {
    wheels.iter().try_fold(0u64, |sum, wheel| sum.checked_add(wheel.size?))
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core => f.pad("core"),
            Self::Libraries => f.pad("libraries"),
            Self::Device(gfx) => gfx.fmt(f),
        }
    }
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named =
            [Self::Core, Self::Libraries].into_iter().find(|part| part.to_string().eq_ignore_ascii_case(text.trim()));
        let wrong = || format!("`{text}` is not `core`, `libraries` or a gfx target");
        named.or_else(|| text.parse().ok().map(Self::Device)).ok_or_else(wrong)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_on_offer_only_with_a_hash_for_every_wheel() {
        let known: Vec<_> = pins().collect();
        assert_eq!(known.len(), WHEELS.pins.len());
        let offered = |gfx: &str| crate::text::list(versions(&known, &[gfx.parse().unwrap()]));
        assert_eq!(["gfx1151", "gfx1201", "gfx906"].map(offered), ["10.1.0, 10.0.0", "10.1.0", ""]);
    }

    #[test]
    fn a_pin_outranks_another_hash() {
        let pin = pins().find(|pin| pin.target() == "gfx1201".parse().ok()).unwrap();
        assert_eq!(Wheel { sha256: Some(Sha256::of("other")), ..pin.clone() }.or_pinned(), pin);
        assert_eq!(
            pin.path(),
            "core/whl-next/rocm-sdk-device-gfx1201/rocm_sdk_device_gfx1201-10.1.0-py3-none-linux_x86_64.whl"
        );
    }
}
