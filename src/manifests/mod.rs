//! The knowledge in `manifests/`, embedded at build time and parsed on first use.

pub mod agreement;
pub mod failures;
pub mod flags;
pub mod guards;
pub mod hazards;
pub mod miniatures;
pub mod packages;
pub mod publishers;
pub mod reports;
pub mod rocm;
pub mod sandboxes;
pub mod targets;
pub mod tuning;
pub mod wheels;

/// Defines a static that holds a manifest. The tests parse each one, so a bad edit cannot be released.
macro_rules! embed {
    ($name:ident: $kind:ty = $file:literal) => {
        pub static $name: std::sync::LazyLock<$kind> = std::sync::LazyLock::new(|| {
            toml::from_str(include_str!(concat!("../../manifests/", $file))).expect(concat!($file, " is well formed"))
        });
    };
}

use embed;

/// Matches a name against a manifest's pattern, in which a final `*` stands for any ending.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_manifest_parses() {
        assert!(!failures::FAILURES.rules.is_empty());
        assert!(!flags::FLAGS.files.is_empty());
        assert!(!guards::GUARDS.guards.is_empty());
        assert!(!hazards::HAZARDS.hazards.is_empty());
        assert!(!packages::PACKAGES.needs.is_empty());
        assert!(!publishers::PUBLISHERS.github.is_empty());
        assert!(!rocm::ROCM.libraries.is_empty());
        assert!(reports::against(None, crate::gfx::Backend::Cpu, &[]).is_none());
        assert!(sandboxes::SANDBOXES.sandboxes.iter().all(|sandbox| !sandbox.files.is_empty()));
        assert!(targets::by_pci_id(0x7551).is_some());
    }
}
