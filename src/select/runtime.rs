//! Whether another ROCm could mend a build, and which one suits it.

use semver::Version;

use crate::checks::{Check, Name};
use crate::error::Cause;
use crate::manifests::rocm::is_rocm_library;
use crate::manifests::wheels::WHEELS;

/// What lies with the build's own code or with the machine.
const BEYOND_ROCM: [Cause; 12] = [
    Cause::CORRUPT_BINARY,
    Cause::DEVICE_PERMISSION,
    Cause::FILESYSTEM,
    Cause::GLIBC_TOO_OLD,
    Cause::ILLEGAL_INSTRUCTION,
    Cause::MISSING_GFX_KERNELS,
    Cause::MISSING_INTERPRETER,
    Cause::OOM_KILLED,
    Cause::OUT_OF_MEMORY,
    Cause::OUT_OF_VRAM,
    Cause::UNKNOWN_FLAG,
    Cause::WRONG_MACHINE,
];

/// For a build that passed under no ordering. `sonames` are the ROCm libraries that the build asks for.
pub fn could_mend(checks: &[Check], sonames: &[String]) -> bool {
    let stem = |soname: &str| soname.split(".so").next().map(str::to_owned);
    let fits = |needed: &String| WHEELS.sonames.iter().all(|given| given == needed || stem(given) != stem(needed));
    let is_of_rocm = |check: &Check| {
        let lacks_other = check.missing.iter().any(|name| !is_rocm_library(name));
        check.name <= Name::Inference
            && !lacks_other
            && check.cause.as_ref().is_some_and(|cause| !BEYOND_ROCM.contains(cause))
    };
    !sonames.is_empty() && sonames.iter().all(fits) && checks.iter().filter(|check| check.blocks()).all(is_of_rocm)
}

/// How well a runtime suits a build that was made with `built`, best first. Only the first is tested by anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pairing {
    Same,
    Newer,
    /// Older, within a major version.
    Near,
    Far,
}

pub fn pairing(built: &Version, runtime: &Version) -> Pairing {
    match (runtime.major, runtime.minor).cmp(&(built.major, built.minor)) {
        std::cmp::Ordering::Equal => Pairing::Same,
        std::cmp::Ordering::Greater => Pairing::Newer,
        std::cmp::Ordering::Less if runtime.major == built.major => Pairing::Near,
        std::cmp::Ordering::Less => Pairing::Far,
    }
}

/// The versions of ROCm that a build which ships none could run on.
#[derive(Clone, Default)]
pub struct Runtimes {
    pub present: Vec<Version>,
    pub fetchable: Vec<Version>,
}

/// How a build would get its ROCm, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provision {
    Present(Pairing),
    Fetched(Pairing),
    Lacking,
}

impl Runtimes {
    pub fn provision(&self, built: &Version) -> Provision {
        let best = |versions: &[Version]| versions.iter().map(|runtime| pairing(built, runtime)).min();
        let present = best(&self.present).filter(|pairing| *pairing != Pairing::Far).map(Provision::Present);
        present.or(best(&self.fetchable).map(Provision::Fetched)).unwrap_or(Provision::Lacking)
    }

    /// Lower is better: by provision, and then the nearest version below a runtime, or else the oldest above.
    pub fn rank(&self, built: &Version) -> (Provision, i128) {
        let provision = self.provision(built);
        let number = i128::from(built.major) * 1000 + i128::from(built.minor);
        let is_ahead =
            matches!(provision, Provision::Present(Pairing::Near) | Provision::Fetched(Pairing::Near | Pairing::Far));
        (provision, if is_ahead { number } else { -number })
    }
}

impl Provision {
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Present(Pairing::Same) | Self::Fetched(Pairing::Same))
    }
}

/// Puts `versions` in the order in which to fetch them.
pub fn by_preference(mut versions: Vec<Version>, built: Option<&Version>) -> Vec<Version> {
    versions.sort_by_key(|version| (built.map(|built| pairing(built, version)), std::cmp::Reverse(version.clone())));
    versions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_rocm_could_be_blamed_for_is_worth_a_runtime() {
        let failed = |name, cause| Check::failed(name, cause, "");
        let lacking =
            |soname: &str| Check { missing: vec![soname.into()], ..failed(Name::Elf, Cause::MISSING_LIBRARY) };
        let crash = || failed(Name::Start, Cause::STARTUP_CRASH);
        for (checks, needs, is_mendable) in [
            (vec![crash()], "libamdhip64.so.7", true),
            (vec![crash()], "libamdhip64.so.6", false),
            (vec![lacking("libhipblas.so.3")], "libhipblas.so.3", true),
            (vec![lacking("libgomp.so.1")], "libhipblas.so.3", false),
            (
                vec![lacking("libhipblas.so.3"), failed(Name::Kernels, Cause::MISSING_GFX_KERNELS)],
                "libhipblas.so.3",
                false,
            ),
            (vec![failed(Name::Kernels, Cause::MISSING_BLAS_KERNELS)], "libhipblas.so.3", true),
            (vec![crash(), failed(Name::Inference, Cause::OUT_OF_VRAM)], "libamdhip64.so.7", false),
            (vec![failed(Name::Agreement, Cause::GARBAGE_OUTPUT)], "libamdhip64.so.7", false),
        ] {
            assert_eq!(could_mend(&checks, &[needs.into()]), is_mendable, "{:?} {needs}", checks);
        }
    }

    #[test]
    fn the_asset_is_the_one_for_a_rocm_that_is_there_or_can_be_fetched() {
        let versions = |list: &str| {
            list.split_whitespace().map(|short| format!("{short}.0").parse().unwrap()).collect::<Vec<Version>>()
        };
        for (present, fetchable, expected) in [
            ("", "10.1", "10.1.0"),
            ("10.0", "10.1", "10.0.0"),
            ("10.3", "10.1", "10.2.0"),
            ("7.2", "10.1", "7.14.0"),
            ("6.4", "10.1", "10.1.0"),
            ("", "", "10.2.0"),
        ] {
            let runtimes = Runtimes { present: versions(present), fetchable: versions(fetchable) };
            let best = versions("7.14 10.0 10.1 10.2").into_iter().min_by_key(|built| runtimes.rank(built));
            assert_eq!(best.unwrap().to_string(), expected, "{present} {fetchable}");
        }
    }

    #[test]
    fn the_builds_own_version_comes_first_and_then_a_newer_one() {
        let versions = || [(10, 0), (10, 1), (10, 2)].map(|(major, minor)| Version::new(major, minor, 0)).to_vec();
        let order = |built: Option<&Version>| crate::text::list(by_preference(versions(), built));
        assert_eq!(order(Some(&Version::new(10, 1, 0))), "10.1.0, 10.2.0, 10.0.0");
        assert_eq!(order(None), "10.2.0, 10.1.0, 10.0.0");
    }
}
