//! The `devices` check, which passes if `--list-devices` shows every selected GPU.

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

/// No host has this many Vulkan devices.
const MOST_VULKAN_DEVICES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// llama.cpp's name for the device, such as `ROCm0`.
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

/// Reads the devices whose names start with `prefix` from the output of `--list-devices`.
pub fn parse(listing: &str, prefix: &str) -> Vec<Device> {
    listing.lines().filter_map(parse_row).filter(|device| device.name.starts_with(prefix)).collect()
}

/// A row is `  <name>: <description> (<total> MiB, <free> MiB free)`, and the description may hold brackets.
fn parse_row(line: &str) -> Option<Device> {
    let (name, rest) = line.trim().split_once(": ")?;
    let (description, memory) = rest.rsplit_once(" (")?;
    memory.contains("MiB").then(|| Device { name: name.into(), description: text::excerpt(description) })
}

pub fn lists_devices(listing: &str, backend: Backend) -> bool {
    !parse(listing, backend.device_prefix()).is_empty()
}

/// Returns the check's result and the devices to prove. If the build cannot list its devices, their names are guessed
/// and the `inference` check decides.
pub fn check(runner: &Runner, goal: &Goal, can_list: bool) -> io::Result<(Check, Vec<Device>)> {
    let prefix = goal.backend.device_prefix();
    let wanted = goal.host.topology.select(&goal.gpus).len().max(1);
    if !can_list {
        let guessed = (0..wanted).map(|index| Device { name: format!("{prefix}{index}"), description: String::new() });
        let check = Check::new(Name::Devices, Status::Unknown, "this build has no `--list-devices`");
        return Ok((check, guessed.collect()));
    }
    let output = retry(
        3,
        || runner.run(&["--list-devices"]),
        |output| output.as_ref().is_ok_and(|output| is_empty_without_reason(output, goal.backend)),
    )?;
    if !output.ending.is_success() {
        let seen = format!("`--list-devices` {}", output.ending);
        return Ok((runner.failure(Name::Devices, &seen, &output, Cause::STARTUP_CRASH), Vec::new()));
    }
    let devices = selected(parse(&output.stdout, prefix), goal);
    // A mask of the user's own may leave fewer devices than were selected.
    let is_masked = goal.backend == Backend::Vulkan && std::env::var_os(VULKAN_MASK).is_some();
    if devices.is_empty() || (devices.len() < wanted && !is_masked) {
        return Ok((too_few(goal, &output, devices.len(), wanted), Vec::new()));
    }
    let mut names: Vec<_> = devices.iter().map(|device| format!("{} ({})", device.name, device.description)).collect();
    names.sort();
    Ok((Check::ok(Name::Devices, text::first_few(&names, ", ")), devices))
}

/// Picks the listed devices that stand for the goal's GPUs.
fn selected(mut devices: Vec<Device>, goal: &Goal) -> Vec<Device> {
    let topology = &goal.host.topology;
    let gpus: Vec<_> = topology.select(&goal.gpus).into_iter().map(|place| &topology.gpus[place]).collect();
    if goal.backend == Backend::Vulkan && !gpus.is_empty() {
        let wants_integrated = gpus.iter().any(|gpu| gpu.integrated);
        devices.retain(|device| {
            let is_another = device.is_other_vendors()
                || topology.gpus.iter().any(|gpu| device.resembles(gpu))
                || (device.seems_integrated() && !wants_integrated);
            !is_another || gpus.iter().any(|gpu| device.resembles(gpu))
        });
        devices.sort_by_key(|device| !gpus.iter().any(|gpu| device.resembles(gpu)));
    }
    // A software device is what the user meant only where there is no GPU for it to stand in for.
    if !topology.gpus.is_empty() || !topology.other_gpus.is_empty() {
        devices.retain(|device| !device.is_software());
    }
    if !gpus.is_empty() {
        devices.truncate(gpus.len());
    }
    devices
}

fn too_few(goal: &Goal, listing: &Output, found: usize, wanted: usize) -> Check {
    let prefix = goal.backend.device_prefix();
    let shown = text::list(parse(&listing.stdout, prefix).iter().map(|device| &device.description));
    let mut detail = if found == 0 && shown.is_empty() {
        format!("it lists no {prefix} device, and would run on the CPU")
    } else {
        format!("it lists {found} of the {wanted} selected GPUs (it shows {shown})")
    };
    let diagnosis = diagnose(&listing.log(), None);
    if let Some(line) = diagnosis.evidence.first().filter(|line| !line.starts_with("Available")) {
        detail = format!("{detail}: {line}");
    }
    let (cause, fault) = super::fault::by_cause(diagnosis.root_cause().unwrap_or(Cause::SILENT_CPU_FALLBACK));
    let mut check = Check::stopped(Name::Devices, fault, cause, detail);

    let drivers = goal.host.vulkan_drivers();
    let has_driver =
        drivers.iter().any(|manifest| ["radeon", "amd"].iter().any(|name| file_name(manifest).contains(name)));
    if goal.backend == Backend::Vulkan && !goal.host.topology.select(&goal.gpus).is_empty() && !has_driver {
        check.missing.push(packages::VULKAN_DRIVER.into());
    }
    check
}

/// Returns the Vulkan mask for a selection that llama.cpp would not make by itself. Vulkan's order is unrelated to the
/// kernel's, so each index is listed alone to see which GPU it is.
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
        let by_name = unclaimed.iter().position(|place| device.resembles(&topology.gpus[*place]));
        let by_kind = unclaimed.iter().position(|place| topology.gpus[*place].integrated && device.seems_integrated());
        let Some(position) = by_name.or(by_kind) else { continue };
        if places.contains(&unclaimed.remove(position)) {
            mask.push(index);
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
