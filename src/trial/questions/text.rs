//! What a model expects after each token of a fixed text, and how fast it reads and writes, short and deep.
//!
//! Each prompt extends the one before, which is the only way in which a recurrent model can reuse its cache.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::domain::baseline::Metric;
use crate::llama::api::{Completed, Completion, PLAIN_WORDS, Prompt};
use crate::llama::{Server, ServerError};
use crate::manifests::flags::FLAGS;

pub const PASSAGE: &str = include_str!("passage.txt");
const POSITIONS: usize = 32;
/// A GPU has other kernels for a few tokens at once, as in a follow-up, a draft or several slots.
const SHORT_BATCHES: [usize; 5] = [20, 12, 7, 3, 2];
const LIKELIEST: usize = 40;
const DEEPEST: usize = 32 << 10;
/// With the timed runs that follow, the deep prompt then takes about 30 s.
const FILLING: Duration = Duration::from_secs(22);
const MOST_WORDS: usize = 1024;
const RUN: usize = 6;
const DEEP_RUNS: usize = 4;
const DEEP_GENERATED: usize = 16;

pub fn short(session: &mut Session) -> Asked {
    let is_new = session.is_sizing;
    if is_new {
        let batch = session.settings.micro_batch();
        session.run.sizes.text = (batch + (batch / 3).clamp(64, 160) + POSITIONS).min(session.room());
    }
    // Either way the server is warm before it is timed.
    let (answer, rough) = match session.reads() {
        true => {
            let tokens = tokens(session.server, session.run.sizes.text)?;
            read(session.server, &tokens)?
        }
        false => {
            let (prompt, effort) = (session.run.sizes.prompt, session.request.effort);
            (Answer::Answered, timed_run(session, if is_new { effort.prompt / 4 } else { prompt }, 4)?)
        }
    };
    if is_new {
        // A run of a few seconds tells as much as one of minutes.
        let cut = |most: usize, least: usize, rate: Option<f64>, seconds: f64| {
            rate.map_or(most, |rate| (1 << ((rate * seconds) as usize).max(least).ilog2()).min(most))
        };
        session.run.sizes.prompt = cut(session.request.effort.prompt, 32, rough[0], 3.0);
        session.run.sizes.generated = cut(session.request.effort.generated, 8, rough[1], 1.5);
    }
    if session.times() {
        session.repeat(|session| {
            let [prompt, generation] = timed_run(session, session.run.sizes.prompt, session.run.sizes.generated)?;
            session.run.turn.add(Metric::Prompt, prompt);
            session.run.turn.add(Metric::Generation, generation);
            Ok(())
        })?;
    }
    Ok(Some(answer))
}

pub fn deep(session: &mut Session) -> Asked {
    if session.is_sizing {
        session.run.sizes.deep = fill(session)?;
    }
    let depth = session.run.sizes.deep;
    let chunk = (depth / 20).min(512);
    if depth == 0 {
        return Ok(None);
    }
    // A build with less context is held for that, not for turning this down.
    let timed_runs = if session.times() { DEEP_RUNS } else { 0 };
    if depth + timed_runs * (chunk + DEEP_GENERATED) > session.room() {
        return Ok(None);
    }
    let text = tokens(session.server, DEEPEST)?;
    let (start, mut rest) = text.split_at(depth.min(text.len()));
    let answer = if session.reads() {
        read(session.server, start)?.0
    } else {
        step(session.server, start).map(|_| Answer::Answered)?
    };
    let (mut prompt, began, waited) = (start.to_vec(), Instant::now(), session.server.time_waited());
    for _ in 0..timed_runs {
        let (more, later) = rest.split_at(chunk.min(rest.len()));
        prompt.extend(more);
        rest = later;
        let reply = generate(session, &prompt, DEEP_GENERATED, true)?;
        let [reading, writing] = rates(&reply);
        session.run.turn.add(Metric::DeepPrompt, reading);
        session.run.turn.add(Metric::DeepGeneration, writing);
        prompt.extend(reply.tokens);
    }
    session.note_waiting(began, waited);
    Ok(Some(answer))
}

/// It is answered if the server computes only the new end of a prompt, with nothing asked of its cache.
pub fn follow_up(session: &mut Session) -> Asked {
    let tokens = tokens(session.server, session.room().min(96))?;
    let request =
        |end| Completion { grammar: Some(PLAIN_WORDS), ..Completion::greedy(Prompt::Tokens(&tokens[..end]), 1) };
    session.server.complete(&request(tokens.len() * 7 / 8))?;
    let computed = session.server.complete(&request(tokens.len()))?.timings.map(|timings| timings.prompt_n);
    Ok(computed.is_some_and(|count| count < tokens.len() / 2).then_some(Answer::Answered))
}

/// The likeliest tokens after a reply's prompt.
pub fn distribution(reply: &Completed) -> BTreeMap<u32, f32> {
    let entries = reply.completion_probabilities.iter().take(1).flat_map(|position| &position.top_logprobs);
    entries.map(|entry| (entry.id, entry.logprob().exp() as f32)).collect()
}

/// A server that tells no probabilities has still answered.
pub fn answer(positions: Vec<BTreeMap<u32, f32>>) -> Answer {
    let told = positions.iter().filter(|position| !position.is_empty()).count();
    if told > positions.len() / 2 { Answer::Distributions(positions) } else { Answer::Answered }
}

/// Asks for the probabilities of one more token. One that is half a character would be reported without them.
pub fn next_token(prompt: Prompt) -> Completion {
    Completion {
        cache_prompt: Some(true),
        id_slot: Some(0),
        n_probs: LIKELIEST,
        grammar: Some(PLAIN_WORDS),
        ..Completion::greedy(prompt, 1)
    }
}

/// Reads ever more of the deep text until the context or the time is used up, and returns how far it got.
fn fill(session: &mut Session) -> Result<usize, ServerError> {
    // Where `--fit` chose the context, a later build may get up to a tenth less.
    let is_fixed = session.settings.value("--ctx-size").is_some();
    let most = (session.room() * if is_fixed { 100 } else { 89 } / 100).min(DEEPEST);
    // The timed runs need the rest.
    let most = most.saturating_sub(DEEP_RUNS * ((most / 24).min(512) + DEEP_GENERATED));
    let least = session.run.sizes.text * 2;
    let rate = session.run.turn.best().get(&Metric::Prompt).copied().unwrap_or(0.0);
    if most < least || rate * FILLING.as_secs_f64() < least as f64 {
        return Ok(0);
    }
    let (text, began, mut depth) = (tokens(session.server, DEEPEST)?, Instant::now(), 0);
    // The positions that are read come after what is filled here.
    let most = most.min(text.len()).saturating_sub(POSITIONS);
    while depth < most && began.elapsed() < FILLING {
        depth = (depth + (rate as usize).clamp(64, 2048)).min(most);
        // It stops short of the lead-in, which must extend what is in the cache.
        step(session.server, &text[..depth.saturating_sub(SHORT_BATCHES.iter().sum())])?;
    }
    Ok(if depth >= least { depth + POSITIONS } else { 0 })
}

/// Where the prompts end that lead up to one of `length` tokens: a long one, and then short batches.
fn lead_in(length: usize) -> Vec<usize> {
    let back = |end: &mut usize, batch: &usize| {
        *end = end.checked_sub(*batch).filter(|end| *end > 0)?;
        Some(*end)
    };
    let mut ends: Vec<_> = SHORT_BATCHES.iter().rev().scan(length, back).collect();
    ends.reverse();
    ends
}

/// The first position follows the lead-in, and each later one a single token. Their rough speeds come with them.
fn read(server: &mut Server, tokens: &[u32]) -> Result<(Answer, [Option<f64>; 2]), ServerError> {
    // Without its cache, each further step would take as long as the whole prompt.
    let is_costly = |reply: &Completed| reply.timings.is_some_and(|timings| timings.prompt_n > 1024);
    let (mut positions, mut rough) = (Vec::new(), [None; 2]);
    let first_position = tokens.len().saturating_sub(POSITIONS) + 1;
    let ends = lead_in(first_position);
    let long_prompt = ends.first().copied().unwrap_or(first_position);
    for end in ends {
        let reply = step(server, &tokens[..end])?;
        if end == long_prompt {
            rough[0] = rates(&reply)[0];
        } else if is_costly(&reply) {
            break;
        }
    }
    for end in first_position..=tokens.len() {
        let reply = step(server, &tokens[..end])?;
        rough[usize::from(end > long_prompt)] = rates(&reply)[0];
        positions.push(distribution(&reply));
        if positions.len() > 2 && is_costly(&reply) {
            break;
        }
    }
    Ok((answer(positions), rough))
}

fn step(server: &mut Server, tokens: &[u32]) -> Result<Completed, ServerError> {
    server.complete(&next_token(Prompt::Tokens(tokens)))
}

fn timed_run(session: &mut Session, prompt: usize, generated: usize) -> Result<[Option<f64>; 2], ServerError> {
    let half = session.room() / 2;
    let prompt = tokens(session.server, prompt.min(half))?;
    Ok(rates(&generate(session, &prompt, generated.min(half), false)?))
}

fn generate(session: &mut Session, prompt: &[u32], count: usize, may_reuse: bool) -> Result<Completed, ServerError> {
    // A grammar would steer it too, but would slow what is being timed.
    let steering = session.is_steered.then(|| letter(session.server)).transpose()?.flatten().map(|token| (token, 1000));
    let request = Completion {
        ignore_eos: true,
        return_tokens: true,
        cache_prompt: Some(may_reuse),
        id_slot: Some(0),
        // The owner's grammar may allow nothing but the end, and the server then aborts on `ignore_eos`.
        grammar: session.settings.has_any(&FLAGS.grammars).then_some(PLAIN_WORDS),
        logit_bias: steering.into_iter().collect(),
        ..Completion::greedy(Prompt::Tokens(prompt), count)
    };
    match session.server.complete(&request) {
        // The server refuses to send text that is not UTF-8.
        Err(ServerError::Answered { status: 500, .. }) if !session.is_steered => {
            session.is_steered = true;
            generate(session, prompt, count, may_reuse)
        }
        reply => reply,
    }
}

/// A token that is a whole character.
pub fn letter(server: &mut Server) -> Result<Option<u32>, ServerError> {
    Ok(server.tokenize("a")?.last().copied())
}

fn rates(reply: &Completed) -> [Option<f64>; 2] {
    reply.timings.map_or([None; 2], |timings| [timings.prompt_per_second, timings.predicted_per_second])
}

/// About `count` tokens that end in prose. What comes before is its words in disorder, as a repeated text would be too
/// easy to foresee.
pub fn tokens(server: &mut Server, count: usize) -> Result<Vec<u32>, ServerError> {
    let (words, mut random) = (PASSAGE.split_whitespace().collect::<Vec<_>>(), Rng::with_seed(1));
    let filler = crate::text::join((0..count.min(MOST_WORDS)).filter_map(|_| random.choice(&words)), " ");
    let mut tokens = server.tokenize(&format!("{filler}\n\n{}", PASSAGE.trim()))?;
    // The first may be the one that every text must start with.
    let first = tokens.len().min(1);
    // Some tokenizers take seconds over a long text, so the rest is made of short runs of these tokens.
    let runs: Vec<_> = tokens[first..].chunks(RUN).map(<[u32]>::to_vec).collect();
    let missing = count.saturating_sub(tokens.len()).div_ceil(RUN / 2);
    tokens.splice(first..first, (0..missing).filter_map(|_| random.choice(&runs)).flatten().copied());
    tokens.drain(first..(tokens.len() + 1).saturating_sub(count.max(1)).max(first));
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_in_has_as_many_short_batches_as_fit() {
        assert_eq!(lead_in(100), [56, 76, 88, 95, 98]);
        assert_eq!(lead_in(12), [7, 10]);
        assert!(lead_in(1).is_empty());
    }
}
