//! Has a server read a reply, one token at a time and in batches, and notes what it expects at each position.
//!
//! Each prompt extends the one before, which is the only way in which a recurrent model can reuse its cache.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::Session;
use crate::domain::answers::Answer;
use crate::domain::reading::{self, BatchEnd, Distribution, Reading};
use crate::llama::ServerError;
use crate::llama::api::{Completed, Completion, Likelihood, Prompt};
use crate::trial::subject::Purpose;

const LIKELIEST: usize = 40;
/// A reading that is cut short still has this many positions.
const FEWEST_POSITIONS: usize = 16;
/// A reply that fills the context is cut by this many tokens, since a sound build may need a few more for its prompt.
const SPARE_POSITIONS: usize = 4;
const CPU_TIME: Duration = Duration::from_secs(60);
/// A server prepares an image again for each position, which takes a second with some projectors.
const IMAGE_TIME: Duration = Duration::from_secs(8);
/// A server that computes this much for one more token does not reuse its cache.
const WHOLE_PROMPT: usize = 256;
/// Some templates open a reply with a few control tokens. Any later one would end it.
const OPENING_TOKENS: usize = 4;

/// A request and the reply to it, as far as that has been written.
pub enum Transcript<'a> {
    Tokens {
        prompt: &'a [u32],
        reply: &'a mut Vec<u32>,
    },
    /// The prompt has the server's marker where the image goes.
    Image {
        prompt: &'a str,
        image: &'a str,
        reply: &'a mut Vec<String>,
    },
}

impl Transcript<'_> {
    fn has_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }

    fn reply_length(&self) -> usize {
        match self {
            Self::Tokens { reply, .. } => reply.len(),
            Self::Image { reply, .. } => reply.len(),
        }
    }

    fn truncate(&mut self, length: usize) {
        match self {
            Self::Tokens { reply, .. } => reply.truncate(length),
            Self::Image { reply, .. } => reply.truncate(length),
        }
    }

    /// Asks what follows the first `position` tokens of the reply.
    fn ask(&self, session: &mut Session, position: usize) -> Result<Completed, ServerError> {
        match self {
            Self::Tokens { prompt, reply } => {
                next_token(session, Prompt::Tokens(&[prompt, &reply[..position]].concat()))
            }
            Self::Image { prompt, image, reply } => {
                let prompt_string = &format!("{prompt}{}", reply[..position].concat());
                next_token(session, Prompt::WithMedia { prompt_string, multimodal_data: [image] })
            }
        }
    }

    /// Samples the reply's next token. gfxup does that itself, so that the owner's samplers have no say in it.
    fn extend(&mut self, likeliest: &[Likelihood], random: &mut Rng) {
        let allows_control = !self.has_image() && self.reply_length() < OPENING_TOKENS;
        let mut choices: Vec<_> =
            likeliest.iter().filter(|choice| allows_control || !choice.token.is_empty()).collect();
        if self.has_image() {
            // This reply is sent back as text, where a part of a character would become other tokens, and more of them.
            choices.retain(|choice| !choice.token.contains(char::REPLACEMENT_CHARACTER));
        }
        let mut point = random.f64() * choices.iter().map(|choice| choice.probability()).sum::<f64>();
        let drawn = choices.iter().find(|choice| {
            point -= choice.probability();
            point <= 0.0
        });
        let Some(chosen) = drawn.or(choices.first()) else { return };
        match self {
            Self::Tokens { reply, .. } => reply.push(chosen.id),
            Self::Image { reply, .. } => reply.push(chosen.token.clone()),
        }
    }
}

/// Reads the reply one token at a time. A reply that is shorter than `length` is written as it is read.
pub fn singly(session: &mut Session, transcript: &mut Transcript, length: usize) -> Result<Reading, ServerError> {
    let began = Instant::now();
    let mut random = Rng::with_seed(1);
    let time = match transcript {
        Transcript::Image { reply, .. } if reply.is_empty() => IMAGE_TIME,
        _ if session.request.purpose == Purpose::Cpu => CPU_TIME,
        _ => Duration::MAX,
    };
    let mut singly = Vec::new();
    for position in 0..length {
        if position > transcript.reply_length() {
            break;
        }
        let is_at_end = position == transcript.reply_length();
        let reply = match transcript.ask(session, position) {
            // A new reply ends where the server stops taking it, as it does once an image has filled the context.
            Err(ServerError::Answered { .. })
                if is_at_end && transcript.has_image() && position >= FEWEST_POSITIONS + SPARE_POSITIONS =>
            {
                singly.truncate(position - SPARE_POSITIONS);
                transcript.truncate(singly.len());
                break;
            }
            reply => reply?,
        };
        singly.push(distribution(&reply));
        if is_at_end {
            transcript.extend(reply.likeliest(), &mut random);
        }
        if singly.len() >= FEWEST_POSITIONS && (began.elapsed() > time || has_read_whole_prompt(&reply)) {
            break;
        }
    }
    Ok(Reading { singly, batched: Vec::new() })
}

/// Reads the first `length` positions again in batches of these sizes, for which a GPU has other kernels.
pub fn in_batches(
    session: &mut Session,
    transcript: &Transcript,
    sizes: &[usize],
    length: usize,
) -> Result<Vec<BatchEnd>, ServerError> {
    let mut ends = Vec::new();
    for pass in reading::passes(sizes, length) {
        // This takes the reply out of the cache, so that each batch is really computed.
        transcript.ask(session, 0)?;
        let mut position = 0;
        for size in pass {
            position += size;
            ends.push(BatchEnd { size, position, distribution: distribution(&transcript.ask(session, position)?) });
        }
    }
    Ok(ends)
}

/// A server that tells no probabilities has still answered.
pub fn answer(reading: Reading) -> Answer {
    let told = reading.singly.iter().filter(|position| !position.0.is_empty()).count();
    if told > reading.singly.len() / 2 { Answer::Reading(reading) } else { Answer::Answered }
}

/// The probabilities are taken before any steering, which only keeps the unused token from being half a character.
pub fn next_token(session: &mut Session, prompt: Prompt) -> Result<Completed, ServerError> {
    let request = Completion { cache_prompt: Some(true), n_probs: LIKELIEST, ..session.steered(prompt, 1)? };
    session.server.complete(&request)
}

fn has_read_whole_prompt(reply: &Completed) -> bool {
    reply.timings.is_some_and(|timings| timings.prompt_n > WHOLE_PROMPT)
}

fn distribution(reply: &Completed) -> Distribution {
    Distribution(reply.likeliest().iter().map(|entry| (entry.id, entry.probability() as f32)).collect())
}
