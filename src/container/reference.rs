//! The name of an image, as the owner gave it.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text;

const LONGEST: usize = 400;

/// A reference such as `registry.example/llama:server-rocm`. It can never be taken for a flag of the engine.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Reference(String);

impl Reference {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it names one image for ever, by a digest or by the image's id.
    pub fn is_pinned(&self) -> bool {
        let id = self.0.trim_start_matches("sha256:");
        self.0.contains("@sha256:") || (id.len() >= 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// The host that the reference names, if it names one.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.0.split_once('/')?;
        first.contains(['.', ':']).then_some(first)
    }

    /// Whether no registry can have it. A name of one word could be a stranger's on a public registry, so it counts
    /// too.
    pub fn is_local(&self) -> bool {
        self.registry().is_none()
    }

    /// The reference without its tag and its digest.
    pub fn repository(&self) -> &str {
        let name = self.0.split('@').next().unwrap_or_default();
        match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => repository,
            _ => name,
        }
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.trim().trim_start_matches("docker://");
        let is_plain = name.len() <= LONGEST
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
            && !name.contains("//")
            && !name.ends_with([':', '/']);
        let has_login = name.split_once('@').is_some_and(|(_, rest)| !rest.starts_with("sha256:"));
        if has_login {
            Err("an image's name holds no login; log in with `podman login` or `docker login`".into())
        } else if !is_plain {
            Err(format!("`{}` is not the name of an image, such as REGISTRY/NAME:TAG", text::excerpt(given)))
        } else if name.contains('/') && !name.starts_with("localhost/") && Self(name.into()).is_local() {
            // Not every engine records whether an image was pulled, and a pull would replace one that was built here.
            Err(format!(
                "`{name}` names no registry; put the registry in front, or tag your own build as `localhost/{name}`"
            ))
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_says_where_its_image_comes_from() {
        for (name, registry, repository, is_local, is_pinned) in [
            ("example.org/a/b:rocm", Some("example.org"), "example.org/a/b", false, false),
            ("localhost:5000/b", Some("localhost:5000"), "localhost:5000/b", false, false),
            ("localhost/b:1", None, "localhost/b", true, false),
            ("mine", None, "mine", true, false),
            ("example.org/b:1@sha256:00", Some("example.org"), "example.org/b", false, true),
            ("0123456789ab", None, "0123456789ab", true, true),
        ] {
            let reference: Reference = name.parse().unwrap();
            assert_eq!(reference.registry(), registry, "{name}");
            assert_eq!(reference.repository(), repository, "{name}");
            assert_eq!((reference.is_local(), reference.is_pinned()), (is_local, is_pinned), "{name}");
        }
    }

    #[test]
    fn a_flag_an_address_a_login_and_an_ambiguous_name_are_refused() {
        for name in ["", "--privileged", "https://example.org/a", "a b", "me:secret@example.org/a", "a:", "owner/llama"]
        {
            assert!(name.parse::<Reference>().is_err_and(|why| !why.contains("secret")), "{name}");
        }
    }
}
