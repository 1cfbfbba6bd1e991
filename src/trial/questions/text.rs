//! The short and the deep text: a chat request in the model's own template, followed by the model's own reply.
//!
//! A model is surest, and so most telling, on text of the kind that it was trained for. The request holds a page of
//! prose, because a one-line request hides faults in how positions are handled.

use super::reading::{self, Transcript};
use super::{Asked, Session, speed, template};
use crate::domain::answers::Answer;
use crate::domain::question::Question;
use crate::domain::script::Text;
use crate::domain::speed::Metric;
use crate::llama::ServerError;
use crate::llama::api::{Completion, Prompt};

pub const PASSAGE: &str = include_str!("passage.txt");
const REQUEST: &str = "Explain the following account in detail to someone who has not read it.\n\n";
/// Tokenizers that are poor at English would make much more than this of the passage.
const LONGEST_PROMPT: usize = 680;
const REPLY: usize = 128;
/// Follow-ups, drafts and parallel requests make small batches, and many of these sizes have kernels of their own.
const BATCH_SIZES: [usize; 18] = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 20, 32, 48];

const DEEPEST: usize = 32 << 10;
/// The deep prompt is as long as the server reads in this time at its short speed.
const DEEP_SECONDS: f64 = 20.0;
/// A deep prompt must be this much longer than the short one to show anything new.
const LEAST_DEEPER: usize = 256;

pub fn short(session: &mut Session) -> Asked {
    let mut text = script(session)?;
    let prompt = text.prompt();
    let length = if text.reply.is_empty() { reply_length(session) } else { text.reply.len() };
    if prompt.len() + length > session.room() {
        return session.too_long(Question::Text);
    }
    let mut answer = Answer::Answered;
    if session.reads() {
        let mut transcript = Transcript::Tokens { prompt: &prompt, reply: &mut text.reply };
        let mut read = reading::singly(session, &mut transcript, length)?;
        // The second opinions are only compared one token at a time.
        if session.times() {
            read.batched = reading::in_batches(session, &transcript, &BATCH_SIZES, read.singly.len())?;
        }
        answer = reading::answer(read);
    }
    if session.times() {
        speed::short(session, &text)?;
    }
    session.run.script.text = Some(text);
    Ok(Some(answer))
}

pub fn deep(session: &mut Session) -> Asked {
    let mut text = script(session)?;
    let depth = session.run.script.depth.unwrap_or_else(|| affordable_depth(session, &text));
    session.run.script.depth = Some(depth);
    if depth == 0 {
        return Ok(None);
    }
    if depth + REPLY + speed::room_at_depth(depth) > session.room() {
        return session.too_long(Question::DeepText);
    }
    let prompt = text.prompt_of(depth);
    let mut answer = Answer::Answered;
    if session.reads() {
        let length = text.reply.len().max(1);
        let mut transcript = Transcript::Tokens { prompt: &prompt, reply: &mut text.reply };
        answer = reading::answer(reading::singly(session, &mut transcript, length)?);
    }
    speed::deep(session, &text, [prompt, text.reply.clone()].concat())?;
    Ok(Some(answer))
}

/// Checks that the server reuses its cache by default. The question is answered if only the new end of a prompt is
/// computed.
pub fn follow_up(session: &mut Session) -> Asked {
    let tokens = script(session)?.padding(session.room().min(96));
    let mut computed = None;
    for end in [tokens.len() * 7 / 8, tokens.len()] {
        let request = Completion { id_slot: None, ..session.steered(Prompt::Tokens(&tokens[..end]), 1)? };
        computed = session.server.complete(&request)?.timings.map(|timings| timings.prompt_n);
    }
    Ok(computed.is_some_and(|count| count < tokens.len() / 2).then_some(Answer::Answered))
}

/// Returns the text of this run's script. If there is none yet, its request is written here.
pub fn script(session: &mut Session) -> Result<Text, ServerError> {
    if let Some(text) = &session.run.script.text {
        return Ok(text.clone());
    }
    let whole = template::as_prompt(session, &format!("{REQUEST}{}", PASSAGE.trim()))?;
    let whole = session.server.tokenize(&whole)?;
    let frame = template::as_prompt(session, REQUEST)?;
    let frame = session.server.tokenize(&frame)?;
    let start = whole.iter().zip(&frame).take_while(|(one, other)| one == other).count();
    let ending = whole[start..].iter().rev().zip(frame[start..].iter().rev()).take_while(|(one, other)| one == other);
    let end = whole.len() - ending.count();
    let text = Text {
        before_prose: whole[..start].into(),
        prose: whole[start..end].into(),
        after_prose: whole[end..].into(),
        reply: Vec::new(),
    };
    Ok(text.cut_to(LONGEST_PROMPT.min(session.room() - reply_length(session))))
}

fn reply_length(session: &Session) -> usize {
    REPLY.min(session.room() / 2)
}

/// Returns zero if there is no room or no time to go deep.
fn affordable_depth(session: &Session, text: &Text) -> usize {
    // Where `--fit` chose the context, a sound candidate may get up to a tenth less.
    let is_fixed = session.settings.value("--ctx-size").is_some_and(|size| size != "0");
    let room = (session.room() * if is_fixed { 100 } else { 89 } / 100).min(DEEPEST);
    let by_room = room.saturating_sub(REPLY + speed::room_at_depth(room));
    let rate = session.run.timings.speeds().get(&Metric::Prompt).copied().unwrap_or(0.0);
    let depth = by_room.min((rate * DEEP_SECONDS) as usize);
    if depth >= text.prompt().len() + LEAST_DEEPER { depth } else { 0 }
}
