//! Builds the flags that put one of gfxup's own models on given devices. A flag that the build does not list is left
//! out.

use std::ffi::OsString;
use std::path::Path;

use super::devices::Device;
use crate::domain::facts::Facts;
use crate::llama::Settings;
use crate::text;

pub struct Flags<'a> {
    facts: &'a Facts,
    pub words: Vec<OsString>,
}

impl<'a> Flags<'a> {
    /// With no `devices`, the model runs on the CPU. `shares` gives each device's part of the layers.
    pub fn placing(model: &Path, facts: &'a Facts, devices: &[Device], shares: impl Fn(usize) -> usize) -> Self {
        let mut flags = Self { facts, words: vec!["-m".into(), model.into()] };
        let names =
            if devices.is_empty() { "none".into() } else { text::join(devices.iter().map(|device| &device.name), ",") };
        flags.add("--parallel", &["-np", "1"]);
        flags.add("--threads", &["-t", "1"]);
        flags.add("--n-gpu-layers", &["-ngl", if devices.is_empty() { "0" } else { "99" }]);
        flags.add("--device", &["--device", &names]);
        flags.add_if_listed("--fit off");
        if devices.len() > 1 {
            // Left to go by free memory, a large GPU beside a small one would take every layer.
            flags.add("--split-mode", &["-sm", "layer"]);
            flags.add("--tensor-split", &["-ts", &text::join((0..devices.len()).map(shares), ",")]);
        }
        if let [only] = devices
            && !facts.has_flag("--device")
            && !facts.flags.is_empty()
        {
            flags.add("--main-gpu", &["-sm", "none", "-mg", only.name.trim_start_matches(char::is_alphabetic)]);
        }
        flags.words.extend(verbosity(facts));
        flags
    }

    pub fn after(words: Vec<OsString>, facts: &'a Facts) -> Self {
        Self { facts, words }
    }

    /// Appends these flags to `settings`, where they outrank the rest.
    pub fn after_settings(self, mut settings: Settings) -> Settings {
        settings.add(&self.words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>());
        settings
    }

    /// Adds `words` if the build lists the flag `long`, or if its `--help` could not be read.
    pub fn add(&mut self, long: &str, words: &[&str]) {
        if self.facts.has_flag(long) || self.facts.flags.is_empty() {
            self.words.extend(words.iter().map(Into::into));
        }
    }

    /// Adds `setting`, which is a long flag and an optional value, only if the build lists that flag.
    pub fn add_if_listed(&mut self, setting: &str) {
        if self.facts.has_flag(setting.split(' ').next().unwrap_or_default()) {
            self.words.extend(setting.split(' ').map(Into::into));
        }
    }
}

/// Recent builds log where the weights are, and how far they have got, only from level 4.
pub fn verbosity(facts: &Facts) -> Vec<OsString> {
    if facts.has_flag("--log-verbosity") { vec!["-lv".into(), "4".into()] } else { vec!["--verbose".into()] }
}

/// A server keeps copies of its cache in host memory, and would make one for each of a trial's hundreds of requests.
/// For a large sliding-window or hybrid model, each copy is hundreds of megabytes.
pub fn without_cache_copies(settings: Settings, facts: &Facts) -> Settings {
    let mut flags = Flags::after(Vec::new(), facts);
    let is_renamed = facts.has_flag("--ctx-checkpoints");
    flags.add_if_listed(if is_renamed { "--ctx-checkpoints 0" } else { "--swa-checkpoints 0" });
    flags.add_if_listed("--cache-ram 0");
    flags.after_settings(settings.only(|setting| !setting.is("--ctx-checkpoints") && !setting.is("--cache-ram")))
}

pub fn place(devices: &[Device]) -> String {
    if devices.is_empty() { "the CPU".into() } else { text::join(devices.iter().map(|device| &device.name), " and ") }
}
