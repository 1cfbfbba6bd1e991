//! The signs that no single line shows: they come from comparing devices, overrides or benchmarks across a log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern::compile;
use crate::gfx::Gfx;
use crate::manifests::failures::FAILURES;
use crate::manifests::targets;
use crate::process::{Ending, Signal};
use crate::text;

const DEVICE: &str = r"\bDevice (\d+): (.*)";
const AT_FAULT: &str = r"current device: (\d+)";
const TARGET_AT_FAULT: &str = r"(?:GPU arch ?: ?|code objects found for: ?)(gfx[0-9a-f]+)";
const TARGET: &str = r"(?:^|[ =:(',])(gfx[0-9a-f]{3,4})\b";
const OVERRIDE: &str = r"HSA_OVERRIDE_GFX_VERSION(?:_\d+)?(?:'?=|'?: ?'|:| is set to )'?([\w.]*)";
const EXIT: &str =
    r"(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)?|return ?code|code=exited, status|status=exited)'?[ :=(]+(-?\d+)\b";
const KILLED: &str =
    r"(?:(?:killed|terminated|exited|died) (?:by|with|on|from) signal|code=(?:killed|dumped), status)[ :=]+(\w+)";
const BENCH_ROW: &str = r"(\|.*\| (?:pp|tg) ?\d+[^|]*\|) ([\d.]+) ";
const BENCH_BUILD: &str = r"\bbuild: \w+ \((\d+)\)";

const BUILD: &str = r"\b(?:build(?:_info)? ?[:=] b?|version: |\(build )(\d{4,5})(?: \(|-|, commit)";
/// A line that matches one of these, or a product name, is a `Clue`.
pub const TRIGGERS: [&str; 10] =
    [DEVICE, AT_FAULT, TARGET_AT_FAULT, TARGET, OVERRIDE, EXIT, KILLED, BENCH_ROW, BENCH_BUILD, BUILD];

static COMPILED: LazyLock<[Regex; 10]> = LazyLock::new(|| TRIGGERS.map(compile));

/// Bounds each collection, however long the log.
const MOST: usize = 256;
/// A benchmark that falls below this share of an older build's speed is a regression, not noise.
const SLOWER: f64 = 0.85;

#[derive(Default)]
pub struct Clues {
    pub ending: Option<Ending>,
    pub build_number: Option<u64>,
    devices: BTreeMap<u8, Device>,
    device_at_fault: Option<u8>,
    target_at_fault: Option<Gfx>,
    /// The targets that the log names, and those that its product names give away.
    targets: BTreeSet<Gfx>,
    products: BTreeSet<Gfx>,
    override_value: Option<String>,
    pending_speeds: BTreeMap<String, f64>,
    speeds: BTreeMap<u64, BTreeMap<String, f64>>,
    mixed_scripts: Option<String>,
}

struct Device {
    line: String,
    integrated: Option<bool>,
}

/// What one line adds.
pub struct Clue {
    /// For each of `TRIGGERS`, what it captured.
    groups: [Option<[String; 2]>; 10],
    product: Option<Gfx>,
    mixes_scripts: bool,
}

impl Clue {
    /// `triggers` and `product` are the places of the patterns that the line is known to match.
    pub fn of(line: &str, triggers: &[usize], product: Option<usize>) -> Option<Self> {
        let groups = |place: usize| {
            let found = triggers.contains(&place).then(|| COMPILED[place].captures(line.as_bytes()))??;
            Some([1, 2].map(|group| {
                found.get(group).map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned()).unwrap_or_default()
            }))
        };
        let mixes_scripts = !line.is_ascii() && mixes_scripts(line);
        (mixes_scripts || product.is_some() || !triggers.is_empty()).then(|| Self {
            groups: std::array::from_fn(groups),
            product: product.map(|place| FAILURES.products[place].gfx),
            mixes_scripts,
        })
    }
}

impl Clues {
    pub fn read(&mut self, line: &str, Clue { groups, product, mixes_scripts }: Clue) {
        let [listed, at_fault, target_at_fault, target, overriding, exit, killed, bench_row, bench_build, build] =
            groups;
        if mixes_scripts {
            self.mixed_scripts.get_or_insert_with(|| line.into());
        }
        let named = target.and_then(|[name, _]| name.parse::<Gfx>().ok());
        // A CPU's name stands for its graphics only where it is listed as a device.
        self.products.extend(product.filter(|_| listed.is_some() || !line.to_lowercase().contains("-core")));
        self.targets.extend(
            named.filter(|_| self.targets.len() < MOST && !line.contains("gpu_types") && !line.contains("supported")),
        );

        if let Some([index, description]) = listed
            && let Ok(index) = index.parse()
        {
            // Discrete cards can be called "AMD Radeon Graphics" too, but none of the RDNA2 ones are.
            let is_small_rdna2 = description.contains("Radeon Graphics, compute capability 10.3");
            let integrated = product.or(named).and_then(is_integrated).or(is_small_rdna2.then_some(true));
            self.devices.insert(index, Device { line: text::excerpt(line), integrated });
        }
        self.device_at_fault = at_fault.and_then(|[index, _]| index.parse().ok()).or(self.device_at_fault);
        self.target_at_fault = target_at_fault.and_then(|[name, _]| name.parse().ok()).or(self.target_at_fault);
        self.build_number = build.and_then(|[number, _]| number.parse().ok()).or(self.build_number);
        // Ollama lists the variable with an empty value when it is not set.
        if let Some([value, _]) = overriding.filter(|[value, _]| !value.is_empty() || line.contains("VERSION=")) {
            self.override_value = Some(value.trim_end_matches('.').into());
        }
        let by_signal = killed.and_then(|[name, _]| name.parse().ok().map(Signal).or_else(|| Signal::from_name(&name)));
        let by_code = exit.and_then(|[code, _]| code.parse().ok()).map(Ending::from_reported);
        if let Some(ending) = by_signal.map(Ending::Killed).or(by_code)
            && self.ending.and_then(Ending::signal).is_none_or(|known| !known.is_crash())
        {
            self.ending = Some(ending);
        }
        if let Some([test, speed]) = bench_row.filter(|[test, _]| test.len() < 400 && self.pending_speeds.len() < MOST)
        {
            self.pending_speeds.extend(speed.parse().map(|speed| (test, speed)));
        }
        if let Some(Ok(build)) = bench_build.map(|[build, _]| build.parse()).filter(|_| self.speeds.len() < 16) {
            self.speeds.insert(build, std::mem::take(&mut self.pending_speeds));
        }
    }

    pub fn signs(&self) -> Vec<(&'static str, String)> {
        let mut signs = Vec::new();
        let listed = |integrated| self.devices.values().find(|device| device.integrated == Some(integrated));
        if let (Some(integrated), Some(_)) = (listed(true), listed(false)) {
            signs.push(("integrated-beside-discrete", integrated.line.clone()));
            let at_fault = self.device_at_fault.and_then(|index| self.devices.get(&index));
            signs.extend(
                at_fault
                    .filter(|device| device.integrated == Some(true))
                    .map(|device| ("integrated-at-fault", device.line.clone())),
            );
        }
        let discrete = self.products.iter().chain(&self.targets).find(|gfx| is_integrated(**gfx) == Some(false));
        if let (Some(integrated), Some(discrete)) =
            (self.target_at_fault.filter(|gfx| is_integrated(*gfx) == Some(true)), discrete)
            && self.override_value.as_deref().and_then(Gfx::from_override) != Some(*discrete)
        {
            signs.push((
                "integrated-at-fault",
                format!("{integrated} is an integrated GPU, and a discrete card is here too"),
            ));
        }
        signs.extend(self.override_signs());
        signs.extend(self.mixed_scripts.clone().map(|line| ("mixed-scripts", line)));
        signs.extend(self.slowdown().map(|evidence| ("slower-build", evidence)));
        signs
    }

    fn override_signs(&self) -> Vec<(&'static str, String)> {
        let Some(value) = &self.override_value else { return Vec::new() };
        let setting = format!("HSA_OVERRIDE_GFX_VERSION={value}");
        let verdict = match Gfx::from_override(value) {
            None => Some(("override-foreign", format!("{setting} is not of the form x.y.z"))),
            Some(given) => {
                // Once overridden, the runtime reports the false target.
                let mut real = self.products.iter().chain(self.targets.iter().filter(|gfx| **gfx != given)).peekable();
                match real.peek().copied() {
                    Some(_) if real.any(|gfx| targets::may_pose_as(*gfx, given)) => {
                        Some(("override-suits", setting.clone()))
                    }
                    first => {
                        first.map(|gfx| ("override-foreign", format!("{setting} on a GPU of the {gfx} generation")))
                    }
                }
            }
        };
        verdict.into_iter().chain([("override-set", setting)]).collect()
    }

    fn slowdown(&self) -> Option<String> {
        let ((old, before), (new, after)) = (self.speeds.first_key_value()?, self.speeds.last_key_value()?);
        before.iter().find_map(|(test, was)| {
            let now = after.get(test).filter(|now| **now < was * SLOWER)?;
            Some(format!("{was} t/s in build {old}, {now} t/s in build {new}: {test}"))
        })
    }
}

/// Whether a line hops between writing systems as no language does.
fn mixes_scripts(line: &str) -> bool {
    let script = |c: char| match c as u32 {
        0x400..=0x4FF => Some(0),
        0x590..=0x6FF => Some(1),
        0x900..=0xE7F => Some(2),
        0x3040..=0x9FFF => Some(3),
        0xAC00..=0xD7AF => Some(4),
        _ => c.is_ascii_alphabetic().then_some(5),
    };
    let mut runs: Vec<u8> = line.chars().filter_map(script).collect();
    runs.dedup();
    runs.len() >= 8 && runs.iter().collect::<BTreeSet<_>>().len() >= 3 && !line.contains("token")
}

fn is_integrated(gfx: Gfx) -> Option<bool> {
    targets::by_gfx(gfx).map(|target| target.is_integrated(None))
}
