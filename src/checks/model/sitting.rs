//! One server start with the user's own model and flags: what it expects on a fixed text, and how fast it goes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::distributions::{self, Distributions, POSITIONS};
use crate::cause::Cause;
use crate::checks::runner::{Owner, Runner};
use crate::checks::{Check, Facts, Layout, Name, inference, placement};
use crate::environment::Environment;
use crate::error::Result;
use crate::gfx::Backend;
use crate::llama::{self, Mishap, Server};
use crate::manifests::flags::FLAGS;

/// A build as its launchers start it.
#[derive(Clone)]
pub struct Subject {
    pub layout: Layout,
    pub environment: Environment,
    pub facts: Facts,
    pub backend: Backend,
}

#[derive(Clone, Copy)]
pub enum Reading<'a> {
    None,
    /// On a text that crosses a micro-batch.
    Fresh,
    /// On another run's text.
    Of(&'a [u64]),
}

/// What is timed, and for how long.
#[derive(Clone, Copy)]
pub struct Pace {
    pub prompt: usize,
    pub generated: usize,
    pub runs: usize,
    /// Quick runs are repeated to fill this time.
    pub least: Duration,
    /// Whether the lengths are still to be cut to a slow machine's speed.
    pub is_loose: bool,
}

impl Pace {
    /// A run of a few seconds tells as much as one of minutes.
    fn fitted(self, rough: Speed) -> Self {
        let cut = |most: usize, least: usize, tokens: f64| (1 << (tokens as usize).max(least).ilog2()).min(most);
        Self {
            prompt: cut(self.prompt, 32, rough.prompt * 3.0),
            generated: cut(self.generated, 8, rough.generated * 1.5),
            is_loose: false,
            ..self
        }
    }
}

/// Tokens a second, by the server's own clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub prompt: f64,
    pub generated: f64,
}

#[derive(Default)]
pub struct Sitting {
    pub distributions: Distributions,
    pub speeds: Vec<Speed>,
    /// What was timed, which others must be given too.
    pub pace: Option<Pace>,
    pub generated: String,
    pub model: Option<PathBuf>,
    /// Whether the log shows weights, and none of them on a GPU that was wanted.
    pub is_off_gpu: bool,
}

/// Or why it did not get to the end.
pub type Sat = Result<Sitting, Box<Check>>;

/// A run this long has averaged out the noise by itself.
const LONG_RUN: Duration = Duration::from_secs(20);

impl Subject {
    pub fn sit(&self, arguments: &[OsString], reading: Reading, pace: Option<Pace>) -> Result<Sat> {
        self.sit_as(Owner::User, arguments, reading, pace)
    }

    pub(super) fn sit_as(
        &self,
        owner: Owner,
        arguments: &[OsString],
        reading: Reading,
        pace: Option<Pace>,
    ) -> Result<Sat> {
        let runner = Runner::new(&self.layout, self.environment.clone(), self.backend)?;
        let would_download =
            [&FLAGS.models, &FLAGS.downloads].iter().any(|flags| llama::flag_value(arguments, flags).is_some());
        let offline = would_download.then(|| "--offline".into());
        let words: Vec<_> = arguments.iter().cloned().chain(placement::verbosity(&self.facts)).chain(offline).collect();
        let micro_batch = micro_batch(arguments);
        let conversation = runner.converse(owner, &words, |server| talk(server, micro_batch, reading, pace))?;
        Ok(match conversation.answer {
            Ok(sitting) => {
                let buffers = inference::weights(&conversation.output.log());
                let is_gpus = |buffer: &String| {
                    (buffer.starts_with(self.backend.device_prefix())
                        || buffer.starts_with("RPC")
                        || buffer.starts_with("Meta"))
                        && !buffer.ends_with("_Host")
                };
                Ok(Sitting {
                    is_off_gpu: !buffers.is_empty()
                        && !buffers.keys().any(is_gpus)
                        && !llama::asks_for_no_gpu(arguments),
                    ..sitting
                })
            }
            Err(mishap) => Err(lack_of_mtp(arguments)
                .unwrap_or_else(|| {
                    let check = runner.failure(
                        Name::Model,
                        &format!("llama-server {mishap}"),
                        &conversation.output,
                        Cause::INFERENCE_CRASH,
                    );
                    let is_uncached = would_download
                        && mishap.is_refusal()
                        && check.cause == Some(Cause::INFERENCE_CRASH)
                        && !conversation.output.stderr.contains("llama_model_loader");
                    if is_uncached {
                        Check::failed(
                            Name::Model,
                            Cause::MISSING_MODEL,
                            "the model is not in llama.cpp's cache, and a trial never downloads",
                        )
                    } else {
                        check
                    }
                })
                .into()),
        })
    }
}

pub(super) fn micro_batch(arguments: &[OsString]) -> usize {
    let size =
        |flags: &[&str], usual| llama::flag_value(arguments, flags).and_then(|size| size.parse().ok()).unwrap_or(usual);
    size(&["-ub", "--ubatch-size"], 512).min(size(&["-b", "--batch-size"], 2048)).min(1 << 15)
}

fn talk(server: &mut Server, micro_batch: usize, reading: Reading, pace: Option<Pace>) -> Result<Sitting, Mishap> {
    let props = server.ask("props", &Value::Null)?;
    let room = (props["default_generation_settings"]["n_ctx"].as_u64().unwrap_or(2048) as usize).saturating_sub(8);
    let tokens = match reading {
        Reading::None => Vec::new(),
        Reading::Fresh => {
            distributions::text(server, (micro_batch + (micro_batch / 3).clamp(64, 160) + POSITIONS).min(room))?
        }
        Reading::Of(tokens) => tokens.into(),
    };
    let mut sitting = Sitting {
        distributions: Distributions::read(server, tokens)?,
        model: props["model_path"].as_str().map(Into::into),
        ..Sitting::default()
    };
    let Some(mut pace) = pace else { return Ok(sitting) };
    let mut timer = Timer { server, room, is_steered: false };
    // Reading the distributions has warmed it up already.
    let rough = match reading {
        Reading::None => timer.run(Pace { generated: 4, ..pace })?.0,
        _ => sitting.distributions.rough_speed.map(|[prompt, generated]| Speed { prompt, generated }),
    };
    pace = rough.filter(|_| pace.is_loose).map_or(Pace { is_loose: false, ..pace }, |rough| pace.fitted(rough));
    let began = Instant::now();
    for count in 1..=pace.runs * 8 {
        let (speed, generated) = timer.run(pace)?;
        sitting.speeds.extend(speed);
        sitting.generated = generated;
        if began.elapsed() > LONG_RUN || (count >= pace.runs && began.elapsed() >= pace.least) {
            break;
        }
    }
    Ok(Sitting { pace: Some(pace), ..sitting })
}

struct Timer<'a> {
    server: &'a mut Server,
    /// Tokens of context.
    room: usize,
    /// Whether it is made to repeat one word. A grammar would do that too, but would slow what is being timed.
    is_steered: bool,
}

impl Timer<'_> {
    fn run(&mut self, pace: Pace) -> Result<(Option<Speed>, String), Mishap> {
        let prompt = distributions::text(self.server, pace.prompt.min(self.room / 2))?;
        let word = prompt.iter().nth_back(1).filter(|_| self.is_steered);
        let bias = Vec::from_iter(word.map(|token| json!([token, 1000])));
        let body = json!({"prompt": prompt, "n_predict": pace.generated.min(self.room / 2), "temperature": 0, "ignore_eos": true, "cache_prompt": false, "logit_bias": bias});
        let reply = match self.server.ask("completion", &body) {
            // The server refuses to send text that is not UTF-8.
            Err(Mishap::Answered { status: 500, .. }) if !self.is_steered => {
                self.is_steered = true;
                return self.run(pace);
            }
            reply => reply?,
        };
        let rate = |name: &str| reply["timings"][name].as_f64().filter(|rate| rate.is_normal());
        let speed = rate("prompt_per_second")
            .zip(rate("predicted_per_second"))
            .map(|(prompt, generated)| Speed { prompt, generated });
        Ok((speed, reply["content"].as_str().unwrap_or_default().into()))
    }
}

pub fn lack_of_mtp(arguments: &[OsString]) -> Option<Check> {
    llama::flag_value(arguments, &["--spec-type"]).filter(|kinds| kinds.contains("mtp"))?;
    let has_own_drafter =
        llama::flag_value(arguments, &["-md", "--model-draft", "--spec-draft-model", "-hfd"]).is_some();
    let file = std::fs::File::open(llama::model_file(arguments).filter(|_| !has_own_drafter)?).ok()?;
    (!llama::gguf::has_mtp_layers(file)?).then(|| {
        Check::failed(
            Name::Model,
            Cause::MODEL_BUILD_MISMATCH,
            "it is asked to draft with MTP, and the model has no MTP layers",
        )
    })
}
