//! Runs one case of the `agreement` check on the CPU and on some GPUs, and compares the answers.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::questions::{self, Answer};
use crate::checks::{Check, Fault, Name};
use crate::domain::facts::Facts;
use crate::error::Cause;
use crate::llama::miniature;
use crate::manifests::agreement::{AGREEMENT, Case};
use crate::manifests::miniatures;
use crate::process::{Ending, pipe};
use crate::trial::devices::Device;
use crate::trial::placement::{Flags, place};
use crate::trial::runner::{ModelKind, Runner};

/// A case's name, and the seed of its text.
type Key = (String, u64);

/// The CPU's answers. They hold for every ordering of a build.
#[derive(Default)]
pub struct References(Mutex<HashMap<Key, Arc<[Answer]>>>);

impl References {
    fn open(&self) -> MutexGuard<'_, HashMap<Key, Arc<[Answer]>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub enum Comparison {
    Agrees(f64),
    /// The GPU disagrees or crashes, or something got in the way. The check's fault says which.
    Fails(Box<Check>),
    /// The build cannot load it, or fails it on the CPU.
    Unknown(String),
    /// The server was still at work when its time ran out.
    TooSlow,
}

pub struct CaseRun<'a> {
    pub runner: &'a Runner<'a>,
    pub facts: &'a Facts,
    pub references: &'a References,
    pub case: &'a Case,
}

impl CaseRun<'_> {
    /// `extra` are further arguments for the GPU's side, and `text` seeds the prompts.
    pub fn compare(&self, devices: &[Device], extra: &[String], text: u64) -> io::Result<Comparison> {
        let model = miniature::write(miniatures::family(&self.case.family), self.case.weights.as_deref());
        fs_err::write(self.model(), model)?;
        let key = (self.case.name.clone(), text);
        let is_new = !self.references.open().contains_key(&key);
        let (on_cpu, given) =
            pipe::side_by_side(|| is_new.then(|| self.run(&[], &[], text)), || self.run(devices, extra, text))?;
        fs_err::remove_file(self.model())?;
        match on_cpu.transpose()? {
            Some(Ok(expected)) if expected.iter().all(Answer::is_usable) => {
                self.references.open().insert(key.clone(), expected.into());
            }
            Some(Ok(_)) => return Ok(Comparison::Unknown("the CPU gives no usable answer".into())),
            Some(Err(Comparison::Fails(check))) if check.fault != Some(Fault::Ours) => {
                return Ok(Comparison::Unknown(check.detail.to_string()));
            }
            Some(Err(comparison)) => return Ok(comparison),
            None => {}
        }
        let expected = Arc::clone(&self.references.open()[&key]);
        let given = match given? {
            Ok(answers) => answers,
            Err(comparison) => return Ok(comparison),
        };
        let (distance, question) = questions::farthest(&expected, &given);
        if distance <= AGREEMENT.threshold {
            return Ok(Comparison::Agrees(distance));
        }
        let detail = format!("on {}, {question} comes out wrong ({distance:.2} from the CPU's)", place(devices));
        Ok(Comparison::Fails(Check::failed(Name::Agreement, Cause::GARBAGE_OUTPUT, detail).into()))
    }

    fn model(&self) -> PathBuf {
        self.runner.file(&format!("{}.gguf", self.case.name))
    }

    fn run(&self, devices: &[Device], extra: &[String], text: u64) -> io::Result<Result<Vec<Answer>, Comparison>> {
        // An even split would leave the last GPU only the output, and the first has run alone already.
        let mut flags = Flags::placing(&self.model(), self.facts, devices, |index| 1 + index.min(1) * 2);
        flags.add("--ctx-size", &["-c", "1024"]);
        flags.add_if_listed("--no-warmup");
        if devices.is_empty() {
            // A native build's repacked kernels have aborted on these shapes.
            flags.add_if_listed("--no-repack");
        }
        for setting in &self.case.flags {
            flags.add_if_listed(setting);
        }
        flags.words.extend(extra.iter().map(Into::into));
        let exchange = self.runner.with_server(ModelKind::Miniature, &flags.words, |server| {
            questions::ask(server, &self.case.questions, text)
        })?;
        let was_at_work = matches!(exchange.output.ending, Ending::OutOfTime(_));
        Ok(exchange.answer.map_err(|error| {
            let seen = format!("on {}, llama-server {error}", place(devices));
            match self.runner.failure(Name::Agreement, &seen, &exchange.output, Cause::INFERENCE_CRASH) {
                check if check.fault == Some(Fault::Build) && error.is_refusal() => {
                    Comparison::Unknown(check.detail.to_string())
                }
                check if check.fault != Some(Fault::Ours) && was_at_work => Comparison::TooSlow,
                check => Comparison::Fails(check.into()),
            }
        }))
    }
}
