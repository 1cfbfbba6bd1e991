//! One case, on the CPU and on some GPUs.

use std::collections::HashMap;
use std::io;

use super::questions::{self, Answer};
use crate::cause::Cause;
use crate::checks::devices::Device;
use crate::checks::placement::{Flags, place};
use crate::checks::runner::{Owner, Runner};
use crate::checks::{Check, Facts, Fault, Name};
use crate::llama::miniature;
use crate::manifests::agreement::{AGREEMENT, Case};
use crate::manifests::miniatures;
use crate::pipe;

/// The CPU's answers, by case and text. They hold for every ordering of a build.
#[derive(Default)]
pub struct References(HashMap<(String, u64), Vec<Answer>>);

pub enum Reading {
    Agrees(f64),
    /// It disagrees or crashes, or something got in the way; the check's fault says which.
    Fails(Box<Check>),
    /// The build cannot load it, or fails it on the CPU.
    Unknown(String),
}

pub struct Sitting<'a> {
    pub runner: &'a Runner<'a>,
    pub facts: &'a Facts,
    pub case: &'a Case,
}

impl Sitting<'_> {
    pub fn write_model(&self) -> io::Result<()> {
        let model = miniature::write(miniatures::family(&self.case.family), self.case.weights.as_deref());
        fs_err::write(self.runner.file("miniature.gguf"), model)
    }

    /// `extra` are further arguments for the GPU's side, and `text` seeds the prompts.
    pub fn compare(
        &self,
        references: &mut References,
        devices: &[Device],
        extra: &[String],
        text: u64,
    ) -> io::Result<Reading> {
        let key = (self.case.name.clone(), text);
        let is_new = !references.0.contains_key(&key);
        let (on_cpu, given) =
            pipe::side_by_side(|| is_new.then(|| self.run(&[], &[], text)), || self.run(devices, extra, text))?;
        match on_cpu.transpose()? {
            Some(Ok(expected)) if expected.iter().all(Answer::is_usable) => {
                _ = references.0.insert(key.clone(), expected)
            }
            Some(Ok(_)) => return Ok(Reading::Unknown("the CPU gives no usable answer".into())),
            Some(Err(Reading::Fails(check))) if check.fault != Some(Fault::Ours) => {
                return Ok(Reading::Unknown(check.detail));
            }
            Some(Err(reading)) => return Ok(reading),
            None => {}
        }
        Ok(given?.map_or_else(std::convert::identity, |given| match questions::farthest(&references.0[&key], &given) {
            (distance, _) if distance <= AGREEMENT.threshold => Reading::Agrees(distance),
            (distance, question) => {
                let detail =
                    format!("on {}, {question} comes out wrong ({distance:.2} from the CPU's)", place(devices));
                Reading::Fails(Check::failed(Name::Agreement, Cause::GARBAGE_OUTPUT, detail).into())
            }
        }))
    }

    fn run(&self, devices: &[Device], extra: &[String], text: u64) -> io::Result<Result<Vec<Answer>, Reading>> {
        // An even split would leave the last GPU only the output, and the first has run alone already.
        let mut flags =
            Flags::placing(&self.runner.file("miniature.gguf"), self.facts, devices, |index| 1 + index.min(1) * 2);
        flags.add("--ctx-size", &["-c", "1024"]);
        flags.add_if_listed("--no-warmup");
        if devices.is_empty() {
            // A native build's repacked kernels have aborted on these shapes.
            flags.add_if_listed("--no-repack");
        }
        self.case.flags.iter().for_each(|setting| flags.add_if_listed(setting));
        flags.words.extend(extra.iter().map(Into::into));
        let conversation = self
            .runner
            .converse(Owner::Miniature, &flags.words, |server| questions::ask(server, &self.case.questions, text))?;
        Ok(conversation.answer.map_err(|mishap| {
            let seen = format!("on {}, llama-server {mishap}", place(devices));
            match self.runner.failure(Name::Agreement, &seen, &conversation.output, Cause::INFERENCE_CRASH) {
                check if check.fault == Some(Fault::Build) && mishap.is_refusal() => Reading::Unknown(check.detail),
                check => Reading::Fails(check.into()),
            }
        }))
    }
}
