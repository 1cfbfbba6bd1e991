//! Which of the GPUs to use.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Gpu, Topology};
use crate::error::{Error, Hint, Problem, Result};
use crate::gfx::Gfx;
use crate::text;

/// A value of `--gpu`. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuChoice {
    All,
    /// A place in the list that `detect` prints.
    Index(usize),
    Target(Gfx),
    Pci(String),
}

impl FromStr for GpuChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        match text.matches(':').count() {
            0 if text == "all" => Ok(Self::All),
            0 => (text.parse().map(Self::Index).or_else(|_| text.parse().map(Self::Target)))
                .map_err(|_| "expected a number from `gfxup detect`, a gfx target, a PCI address or `all`"),
            1 => Ok(Self::Pci(format!("0000:{text}"))),
            _ => Ok(Self::Pci(text)),
        }
    }
}

impl std::fmt::Display for GpuChoice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => f.pad("all"),
            Self::Index(index) => index.fmt(f),
            Self::Target(gfx) => gfx.fmt(f),
            Self::Pci(address) => f.pad(address),
        }
    }
}

impl GpuChoice {
    fn matches(&self, index: usize, gpu: &Gpu) -> bool {
        match self {
            Self::All => true,
            Self::Index(chosen) => *chosen == index,
            Self::Target(gfx) => gpu.gfx == Some(*gfx),
            Self::Pci(address) => gpu.pci.as_ref() == Some(address),
        }
    }
}

impl Topology {
    /// The places in `gpus` of those chosen. With no choice, or none that is present, they are the discrete cards if
    /// there are any, else the APUs.
    pub fn select(&self, choices: &[GpuChoice]) -> Vec<usize> {
        let places = |is_wanted: &dyn Fn(usize, &Gpu) -> bool| {
            Some((0..self.gpus.len()).filter(|index| is_wanted(*index, &self.gpus[*index])).collect::<Vec<_>>())
                .filter(|places| !places.is_empty())
        };
        places(&|index, _| self.is_chosen(index, choices))
            .or_else(|| places(&|_, gpu| !gpu.integrated))
            .unwrap_or_else(|| (0..self.gpus.len()).collect())
    }

    pub(super) fn is_chosen(&self, place: usize, choices: &[GpuChoice]) -> bool {
        choices.iter().any(|choice| choice.matches(place, &self.gpus[place]))
    }

    /// Checks choices as the user typed them, and turns numbers into PCI addresses, which survive renumbering.
    pub fn pin(&self, choices: &[GpuChoice]) -> Result<Vec<GpuChoice>> {
        let pin = |choice: &GpuChoice| {
            let Some((_, gpu)) = self.gpus.iter().enumerate().find(|(index, gpu)| choice.matches(*index, gpu)) else {
                let known = self.gpus.iter().enumerate().map(|(index, gpu)| format!("{index} ({})", gpu.target_name()));
                let known = if self.gpus.is_empty() { "none".into() } else { text::list(known) };
                return Err(Error::usage(Problem::NoSuchGpu { known }).hint(Hint::ListGpus));
            };
            let is_partitioned = self.gpus.iter().filter(|other| other.pci == gpu.pci).count() > 1;
            Ok(match (choice, &gpu.pci) {
                (GpuChoice::Index(_), Some(address)) if !is_partitioned => GpuChoice::Pci(address.clone()),
                _ => choice.clone(),
            })
        };
        choices.iter().map(pin).collect()
    }

    /// The distinct targets of the GPUs at `places`.
    pub fn targets(&self, places: &[usize]) -> Vec<Gfx> {
        let targets: std::collections::BTreeSet<_> = places.iter().filter_map(|place| self.gpus[*place].gfx).collect();
        targets.into_iter().collect()
    }
}
