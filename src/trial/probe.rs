//! The `inference` check.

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

/// The probe's two layers and its output, each of which a GPU can hold.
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

    /// Generates on `devices`, or with none on the CPU. `None` if the answer is right and came from there.
    pub fn attempt(&self, name: Name, devices: &[Device], first_flags: &[&str]) -> io::Result<Option<Check>> {
        let place = place(devices);
        let generation = self.generate(devices, first_flags)?;
        let answer = match &generation.answer {
            Ok(answer) => answer,
            Err(what) => {
                let seen = format!("generating on {place}, llama-server {what}");
                let check = self.runner.failure(name, &seen, &generation.output, Cause::INFERENCE_CRASH);
                return Ok(Some(
                    if check.fault == Some(Fault::Build)
                        && is_turned_down(&generation)
                        && (devices.is_empty() || is_turned_down(&self.generate(&[], &[])?))
                    {
                        Check::untestable(
                            name,
                            Cause::PROBE_REFUSED,
                            format!(
                                "it turns gfxup's probe down on the CPU too, so the GPU is untested; {}",
                                check.detail
                            ),
                        )
                    } else {
                        check
                    },
                ));
            }
        };
        if *answer != self.known.expected {
            let right =
                answer.chars().zip(self.known.expected.chars()).take_while(|(given, right)| given == right).count();
            let detail = format!(
                "on {place} it computes wrongly: the probe's answer goes astray at token {} of {}",
                right + 1,
                self.known.expected.len()
            );
            return Ok(Some(Check::failed(name, Cause::GARBAGE_OUTPUT, detail)));
        }
        let buffers = log::weights(&generation.output.log());
        Ok(match devices {
            [] => None,
            _ if buffers.is_empty() => Some(Check::untestable(
                name,
                Cause::PROBE_REFUSED,
                "the answer is right, but this build's log does not say where the weights were",
            )),
            _ => match holders(&buffers, devices) {
                0 => Some(Check::failed(
                    name,
                    Cause::SILENT_CPU_FALLBACK,
                    format!("the answer came from the CPU: no weights were on {place}"),
                )),
                count if count < devices.len().min(PARTS) => {
                    let detail = format!("only {count} of {place} held weights, so the split across them is unproven");
                    Some(Check::failed(name, Cause::SILENT_CPU_FALLBACK, detail))
                }
                _ => None,
            },
        })
    }

    fn generate(&self, devices: &[Device], first_flags: &[&str]) -> io::Result<Exchange<String>> {
        let mut flags = Flags::placing(&self.runner.file("probe.gguf"), self.facts, devices, |_| 1);
        flags.add("--ctx-size", &["-c", "256"]);
        let arguments: Vec<OsString> = first_flags.iter().map(Into::into).chain(flags.words).collect();
        let request = Completion::greedy(Prompt::Text(&self.known.prompt), self.known.expected.len());
        self.runner.with_server(ModelKind::Probe, &arguments, |server| Ok(server.complete(&request)?.content))
    }
}

/// Whether the build refused our flags or our model file in good order, which says nothing of the GPU.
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

/// How many of `devices` hold weights. An RPC buffer has the worker's own number and its address in place of our name.
fn holders(buffers: &BTreeMap<String, f64>, devices: &[Device]) -> usize {
    let is_theirs = |buffer: &String| {
        devices
            .iter()
            .any(|device| *buffer == device.name || (device.name.starts_with("RPC") && buffer.starts_with("RPC")))
    };
    buffers.iter().filter(|(buffer, size)| **size > 0.0 && is_theirs(buffer)).count()
}
