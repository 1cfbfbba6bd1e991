//! The `inference` check. The build runs the probe, which is a tiny model with a known answer, and passes if the answer
//! is right and the weights were on the GPU.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use serde::Deserialize;

use super::devices::Device;
use super::placement::{Flags, place};
use super::runner::{Exchange, ModelKind, Runner};
use crate::checks::{Check, Fault, Name};
use crate::domain::facts::Facts;
use crate::error::Cause;
use crate::llama::api::{Completion, Prompt};
use crate::llama::{ServerError, log};
use crate::process::Ending;

const MODEL: &[u8] = include_bytes!("../../assets/probe.gguf.zst");
const KNOWN_ANSWER: &str = include_str!("../../assets/probe.json");

/// The probe has two layers and an output, each of which can be on another GPU.
const PARTS: usize = 3;

#[derive(Deserialize)]
struct KnownAnswer {
    prompt: String,
    expected: String,
}

pub struct Probe<'a> {
    runner: &'a Runner<'a>,
    facts: &'a Facts,
    known: KnownAnswer,
}

impl<'a> Probe<'a> {
    pub fn new(runner: &'a Runner<'a>, facts: &'a Facts) -> io::Result<Self> {
        fs_err::write(runner.file("probe.gguf"), zstd::decode_all(MODEL)?)?;
        Ok(Self { runner, facts, known: serde_json::from_str(KNOWN_ANSWER)? })
    }

    /// Proves each device alone, since a split by layer leaves the later ones next to nothing, and then all together.
    pub fn check(&self, devices: &[Device]) -> io::Result<Check> {
        let alone = devices.iter().map(std::slice::from_ref);
        for group in alone.chain((devices.len() != 1).then_some(devices)) {
            if let Some(failed) = self.attempt(Name::Inference, group, &[])? {
                return Ok(failed);
            }
        }
        let place = match devices {
            [] => "the CPU".into(),
            [only] => only.name.clone(),
            _ => format!("each of {} GPUs and across them", devices.len()),
        };
        Ok(Check::ok(Name::Inference, format!("all {} tokens right on {place}", self.known.expected.len())))
    }

    /// Generates on `devices`, or on the CPU if there are none. Returns the failed check, or `None` if all is well.
    pub fn attempt(&self, name: Name, devices: &[Device], first_flags: &[&str]) -> io::Result<Option<Check>> {
        let place = place(devices);
        let generation = self.generate(devices, first_flags)?;
        let answer = match &generation.answer {
            Ok(answer) => answer,
            Err(error) => {
                let seen = format!("generating on {place}, llama-server {error}");
                let check = self.runner.failure(name, &seen, &generation.output, Cause::INFERENCE_CRASH);
                let is_refused = check.fault == Some(Fault::Build) && is_turned_down(&generation);
                if is_refused && (devices.is_empty() || is_turned_down(&self.generate(&[], &[])?)) {
                    let detail =
                        format!("it turns gfxup's probe down on the CPU too, so the GPU is untested; {}", check.detail);
                    return Ok(Some(Check::untestable(name, Cause::PROBE_REFUSED, detail)));
                }
                return Ok(Some(check));
            }
        };
        let expected = &self.known.expected;
        if answer != expected {
            let first_wrong =
                answer.chars().zip(expected.chars()).take_while(|(given, right)| given == right).count() + 1;
            let length = expected.len();
            let detail = format!(
                "on {place} it computes wrongly: the probe's answer goes astray at token {first_wrong} of {length}"
            );
            return Ok(Some(Check::failed(name, Cause::GARBAGE_OUTPUT, detail)));
        }
        Ok(misplaced_weights(name, &generation.output.log(), devices))
    }

    fn generate(&self, devices: &[Device], first_flags: &[&str]) -> io::Result<Exchange<String>> {
        let mut flags = Flags::placing(&self.runner.file("probe.gguf"), self.facts, devices, |_| 1);
        flags.add("--ctx-size", &["-c", "256"]);
        let arguments: Vec<OsString> = first_flags.iter().map(Into::into).chain(flags.words).collect();
        let request = Completion::greedy(Prompt::Text(&self.known.prompt), self.known.expected.len());
        self.runner.with_server(ModelKind::Probe, &arguments, |server| Ok(server.complete(&request)?.content))
    }
}

/// Returns whether the build refused gfxup's flags or model in an orderly way, which says nothing about the GPU.
fn is_turned_down(generation: &Exchange<String>) -> bool {
    let diagnosis = generation.diagnosis();
    let is_ours = match diagnosis.root_cause() {
        Some(cause) => [
            Cause::UNKNOWN_FLAG,
            Cause::CORRUPT_MODEL,
            Cause::MODEL_BUILD_MISMATCH,
            Cause::UNKNOWN_MODEL_ARCHITECTURE,
            Cause::CHAT_TEMPLATE,
        ]
        .contains(&cause),
        // The line that says why may be lost, as llama.cpp can exit before its log is written.
        None => matches!(generation.output.ending, Ending::Exited(0 | 1)),
    };
    is_ours && generation.answer.as_ref().is_err_and(ServerError::is_refusal)
}

/// Counts the `devices` that hold weights.
fn holders(buffers: &BTreeMap<String, f64>, devices: &[Device]) -> usize {
    buffers.iter().filter(|(buffer, size)| **size > 0.0 && devices.iter().any(|device| is_on(buffer, device))).count()
}

/// An RPC buffer is named by the worker's own number and address, and not by the client's name for the device.
fn is_on(buffer: &str, device: &Device) -> bool {
    buffer == device.name || (device.name.starts_with("RPC") && buffer.starts_with("RPC"))
}

/// Returns a failed check unless the log shows that `devices` held the weights.
fn misplaced_weights(name: Name, log: &str, devices: &[Device]) -> Option<Check> {
    if devices.is_empty() {
        return None;
    }
    let buffers = log::weights(log);
    if buffers.is_empty() {
        let detail = "the answer is right, but this build's log does not say where the weights were";
        return Some(Check::untestable(name, Cause::PROBE_REFUSED, detail));
    }
    let place = place(devices);
    let detail = match holders(&buffers, devices) {
        0 => format!("the answer came from the CPU: no weights were on {place}"),
        count if count < devices.len().min(PARTS) => {
            format!("only {count} of {place} held weights, so the split across them is unproven")
        }
        _ => return None,
    };
    Some(Check::failed(name, Cause::SILENT_CPU_FALLBACK, detail))
}
