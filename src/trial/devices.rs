//! The `devices` check: does `--list-devices` show the selected GPUs?

use std::io;

use super::runner::Runner;
use crate::checks::layout::file_name;
use crate::checks::{Check, Goal, Name, Status};
use crate::diagnose::diagnose;
use crate::environment::{VULKAN_MASK, names_target};
use crate::error::Cause;
use crate::gfx::Backend;
use crate::host::{Gpu, packages};
use crate::process::Output;
use crate::retry::retry;
use crate::text;

/// More raw Vulkan devices than any host has.
const MOST_VULKAN_DEVICES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// Such as `ROCm0`.
    pub name: String,
    pub description: String,
}

impl Device {
    fn is_software(&self) -> bool {
        ["llvmpipe", "lavapipe", "swiftshader"].iter().any(|name| self.description.to_lowercase().contains(name))
    }

    /// Vulkan names no PCI address here, but its drivers use the product's name or the target's.
    fn resembles(&self, gpu: &Gpu) -> bool {
        let description = self.description.to_lowercase();
        let product = gpu.name.to_lowercase();
        let named = description.split(" (").next().unwrap_or_default();
        gpu.gfx.is_some_and(|gfx| names_target(&description, gfx))
            || named.trim_start_matches("amd ") == product.trim_start_matches("amd ")
    }

    fn is_other_vendors(&self) -> bool {
        ["nvidia", "intel"].iter().any(|vendor| self.description.to_lowercase().contains(vendor))
    }

    /// Ryzen's integrated graphics go by the processor's name, or by no model at all.
    fn seems_integrated(&self) -> bool {
        ["ryzen", "raphael", "mendocino", "renoir", "rembrandt", "phoenix"]
            .iter()
            .any(|name| self.description.to_lowercase().contains(name))
    }
}

/// Rows are `  <name>: <description> (<total> MiB, <free> MiB free)`, and a description may hold brackets.
pub fn parse(listing: &str, prefix: &str) -> Vec<Device> {
    let row = |line: &str| {
        let (name, rest) = line.trim().split_once(": ")?;
        let (description, _) = rest.rsplit_once(" (").filter(|(_, memory)| memory.contains("MiB"))?;
        name.starts_with(prefix).then(|| Device { name: name.into(), description: text::excerpt(description) })
    };
    listing.lines().filter_map(row).collect()
}

pub fn lists_devices(listing: &str, backend: Backend) -> bool {
    !parse(listing, backend.device_prefix()).is_empty()
}

/// The verdict and the devices to prove. With no flag to list them, the names are guessed and inference decides.
pub fn check(runner: &Runner, goal: &Goal, can_list: bool) -> io::Result<(Check, Vec<Device>)> {
    let topology = &goal.host.topology;
    let places = topology.select(&goal.gpus);
    let (prefix, wanted) = (goal.backend.device_prefix(), places.len().max(1));
    if !can_list {
        let guessed = (0..wanted).map(|index| Device { name: format!("{prefix}{index}"), description: String::new() });
        return Ok((
            Check::new(Name::Devices, Status::Unknown, "this build has no `--list-devices`"),
            guessed.collect(),
        ));
    }
    let output = retry(
        3,
        || runner.run(&["--list-devices"]),
        |output| output.as_ref().is_ok_and(|output| is_empty_without_reason(output, goal.backend)),
    )?;
    if !output.ending.is_success() {
        return Ok((
            runner.failure(
                Name::Devices,
                &format!("`--list-devices` {}", output.ending),
                &output,
                Cause::STARTUP_CRASH,
            ),
            vec![],
        ));
    }
    let mut devices = parse(&output.stdout, prefix);
    let shown = text::list(devices.iter().map(|device| &device.description));
    if goal.backend == Backend::Vulkan && !places.is_empty() {
        let is_selected = |device: &Device| places.iter().any(|place| device.resembles(&topology.gpus[*place]));
        let wants_integrated = places.iter().any(|place| topology.gpus[*place].integrated);
        let is_another = |device: &Device| {
            device.is_other_vendors()
                || topology.gpus.iter().any(|gpu| device.resembles(gpu))
                || (device.seems_integrated() && !wants_integrated)
        };
        devices.retain(|device| is_selected(device) || !is_another(device));
        devices.sort_by_key(|device| !is_selected(device));
    }
    // A software device is what the user meant only where there is no GPU for it to stand in for.
    if !topology.gpus.is_empty() || !topology.other_gpus.is_empty() {
        devices.retain(|device| !device.is_software());
    }
    if !places.is_empty() {
        devices.truncate(wanted);
    }
    // A mask of the user's own may leave fewer.
    let is_masked = goal.backend == Backend::Vulkan && std::env::var_os(VULKAN_MASK).is_some();
    if devices.len() >= wanted || (is_masked && !devices.is_empty()) {
        let mut names: Vec<_> =
            devices.iter().map(|device| format!("{} ({})", device.name, device.description)).collect();
        names.sort();
        return Ok((Check::ok(Name::Devices, text::first_few(&names, ", ")), devices));
    }
    let diagnosis = diagnose(&output.log(), None);
    let (cause, fault) = super::fault::by_cause(diagnosis.root_cause().unwrap_or(Cause::SILENT_CPU_FALLBACK));
    let line = diagnosis
        .evidence
        .first()
        .filter(|line| !line.starts_with("Available"))
        .map(|line| format!(": {line}"))
        .unwrap_or_default();
    let detail = match (devices.len(), shown.is_empty()) {
        (0, true) => format!("it lists no {prefix} device, and would run on the CPU{line}"),
        (found, _) => format!("it lists {found} of the {wanted} selected GPUs (it shows {shown}){line}"),
    };
    let has_driver = goal
        .host
        .vulkan_drivers()
        .iter()
        .any(|manifest| ["radeon", "amd"].iter().any(|name| file_name(manifest).contains(name)));
    let missing =
        (goal.backend == Backend::Vulkan && !places.is_empty() && !has_driver).then(|| packages::VULKAN_DRIVER.into());
    Ok((
        Check { missing: missing.into_iter().collect(), ..Check::stopped(Name::Devices, fault, cause, detail) },
        vec![],
    ))
}

/// The Vulkan mask for a selection that llama.cpp would not make by itself. Vulkan's order is unrelated to the
/// kernel's, so each raw index is listed alone.
pub fn vulkan_mask(runner: &Runner, goal: &Goal) -> io::Result<Option<String>> {
    let topology = &goal.host.topology;
    let places = topology.select(&goal.gpus);
    let loses_to_another_vendor =
        !topology.other_gpus.is_empty() && places.iter().any(|place| topology.gpus[*place].integrated);
    if (places == topology.select(&[]) && !loses_to_another_vendor) || std::env::var_os(VULKAN_MASK).is_some() {
        return Ok(None);
    }
    let mut unclaimed: Vec<_> = (0..topology.gpus.len()).collect();
    let mut mask = Vec::new();
    for index in 0..MOST_VULKAN_DEVICES {
        let output = runner.run_with(&["--list-devices"], &[(VULKAN_MASK, &index.to_string())])?;
        let Some(device) = parse(&output.stdout, Backend::Vulkan.device_prefix()).pop() else { break };
        let position = |is_it: &dyn Fn(&Gpu) -> bool| unclaimed.iter().position(|place| is_it(&topology.gpus[*place]));
        if let Some(at) = position(&|gpu| device.resembles(gpu))
            .or_else(|| position(&|gpu| gpu.integrated && device.seems_integrated()))
        {
            mask.extend(places.contains(&unclaimed.remove(at)).then_some(index));
        }
    }
    Ok((!mask.is_empty()).then(|| text::join(mask, ",")))
}

/// llama.cpp can end before its logger has written why it found no device.
fn is_empty_without_reason(listing: &Output, backend: Backend) -> bool {
    listing.ending.is_success()
        && !lists_devices(&listing.stdout, backend)
        && diagnose(&listing.log(), None).root_cause().is_none_or(|cause| cause == Cause::SILENT_CPU_FALLBACK)
}
