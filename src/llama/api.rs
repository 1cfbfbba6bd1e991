//! The requests that gfxup sends to a server, and the parts of the replies that it reads.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Keeps a model to whole characters. The server refuses to send text that is not UTF-8.
pub const PLAIN_WORDS: &str = "root ::= [a-z ]+";

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Prompt<'a> {
    Text(&'a str),
    /// Each takes a slot of its own, and the reply is a list.
    Texts(&'a [String]),
    Tokens(&'a [u32]),
    /// The text has a marker where the image goes.
    WithMedia {
        prompt_string: &'a str,
        multimodal_data: [&'a str; 1],
    },
}

#[derive(Clone, Serialize)]
pub struct Completion<'a> {
    pub prompt: Prompt<'a>,
    pub n_predict: usize,
    pub temperature: f32,
    /// How many of the likeliest tokens to tell at each position.
    pub n_probs: usize,
    pub ignore_eos: bool,
    pub return_tokens: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_prompt: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grammar: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_slot: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logit_bias: Vec<(u32, i32)>,
    /// Takes the place of the server's own samplers, and so of its penalties.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub samplers: &'a [&'a str],
    /// Keeps the server from sending a long prompt back with each reply.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub response_fields: &'a [&'a str],
}

impl<'a> Completion<'a> {
    /// Asks for the likeliest `n_predict` tokens.
    pub fn greedy(prompt: Prompt<'a>, n_predict: usize) -> Self {
        Self {
            prompt,
            n_predict,
            temperature: 0.0,
            n_probs: 0,
            ignore_eos: false,
            return_tokens: false,
            cache_prompt: None,
            grammar: None,
            id_slot: None,
            logit_bias: Vec::new(),
            samplers: &[],
            response_fields: &[],
        }
    }
}

#[derive(Deserialize)]
pub struct Completed {
    #[serde(default)]
    pub content: String,
    #[serde(default)]
    pub index: usize,
    #[serde(default)]
    pub tokens: Vec<u32>,
    #[serde(default)]
    pub completion_probabilities: Vec<Position>,
    pub timings: Option<Timings>,
}

impl Completed {
    /// The likeliest tokens after the prompt, from the most probable.
    pub fn likeliest(&self) -> &[Likelihood] {
        self.completion_probabilities.first().map_or(&[], |position| &position.top_logprobs)
    }
}

#[derive(Deserialize)]
pub struct Position {
    #[serde(default)]
    pub top_logprobs: Vec<Likelihood>,
}

#[derive(Deserialize)]
pub struct Likelihood {
    pub id: u32,
    /// Empty for a control token, and for part of a character.
    #[serde(default)]
    pub token: String,
    logprob: Option<f64>,
}

impl Likelihood {
    /// JSON has no NaN, so it arrives as null.
    pub fn logprob(&self) -> f64 {
        self.logprob.unwrap_or(f64::NAN)
    }

    pub fn probability(&self) -> f64 {
        self.logprob().exp()
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Timings {
    /// How many tokens of the prompt were computed, and so not found in the cache.
    pub prompt_n: usize,
    pub prompt_ms: Option<f64>,
    pub predicted_n: usize,
    pub predicted_ms: Option<f64>,
    pub draft_n: usize,
    pub draft_n_accepted: usize,
}

#[derive(Serialize)]
pub struct Tokenize<'a> {
    pub content: &'a str,
    pub add_special: bool,
}

#[derive(Deserialize)]
pub struct Tokenized {
    pub tokens: Vec<u32>,
}

#[derive(Deserialize)]
pub struct Props {
    #[serde(default)]
    pub chat_template: String,
    /// Some models have a second template, for chats with tools.
    pub chat_template_tool_use: Option<String>,
    pub default_generation_settings: SlotSettings,
    pub model_path: Option<PathBuf>,
    #[serde(default)]
    pub modalities: Modalities,
    pub media_marker: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Modalities {
    pub vision: bool,
}

#[derive(Deserialize)]
pub struct SlotSettings {
    /// One slot's context, after `--fit`.
    pub n_ctx: usize,
}
