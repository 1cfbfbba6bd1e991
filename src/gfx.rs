//! AMD GPU targets such as `gfx1201`, and the backends that can drive a GPU.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Gfx {
    major: u8,
    minor: u8,
    step: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a gfx target such as gfx1201 or gfx90a (`gfxup detect` shows this machine's)")]
pub struct NotGfx(String);

impl Gfx {
    fn new(major: u64, minor: u64, step: u64) -> Option<Self> {
        let valid = (6..100).contains(&major) && minor < 16 && step < 16;
        valid.then_some(Self { major: major as u8, minor: minor as u8, step: step as u8 })
    }

    /// From KFD's `gfx_target_version`, in which 90010 is gfx90a.
    pub fn from_kfd(version: u64) -> Option<Self> {
        Self::new(version / 10000, version / 100 % 100, version % 100)
    }

    /// From a value of `HSA_OVERRIDE_GFX_VERSION`: exactly three decimal numbers.
    pub fn from_override(value: &str) -> Option<Self> {
        match value.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>()?[..] {
            [major, minor, step] => Self::new(major, minor, step),
            _ => None,
        }
    }

    pub fn generation(self) -> (u8, u8) {
        (self.major, self.minor)
    }

    pub fn as_override(self) -> String {
        format!("{}.{}.{}", self.major, self.minor, self.step)
    }
}

impl FromStr for Gfx {
    type Err = NotGfx;

    fn from_str(text: &str) -> Result<Self, NotGfx> {
        let lower = text.trim().to_ascii_lowercase();
        let parse = || {
            // Features such as `:xnack-` describe a mode of the processor, not another processor.
            let digits = lower.split(':').next()?.strip_prefix("gfx")?;
            let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
            let rest = u64::from_str_radix(rest, 16).ok()?;
            Self::new(major.parse().ok()?, rest >> 4, rest & 15).filter(|gfx| gfx.to_string()[3..] == *digits)
        };
        parse().ok_or_else(|| NotGfx(text.to_owned()))
    }
}

impl fmt::Display for Gfx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("gfx{}{:x}{:x}", self.major, self.minor, self.step))
    }
}

/// Ordered from least to most wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cpu,
    Vulkan,
    Rocm,
}

impl Backend {
    /// What llama.cpp's names for this backend's devices and buffers start with.
    pub fn device_prefix(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Vulkan => "Vulkan",
            Self::Rocm => "ROCm",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.device_prefix().to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_use_hex_and_overrides_use_decimal() {
        let gfx = Gfx::from_kfd(90010).unwrap();
        assert_eq!((gfx.to_string().as_str(), gfx.as_override().as_str()), ("gfx90a", "9.0.10"));
        assert_eq!(" GFX90A:xnack-".parse::<Gfx>().unwrap(), gfx);
        assert_eq!(Gfx::from_override("9.0.10"), Some(gfx));
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["gfx120X", "gfx90", "1201", "gfx", "gfx1é", "gfx+1201", "gfx000", "gfx11-generic"] {
            assert!(text.parse::<Gfx>().is_err(), "{text}");
        }
        assert_eq!(Gfx::from_override("10.3"), None);
    }
}
