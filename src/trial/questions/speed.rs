//! Times how fast a server reads and generates, by its own clock.

use super::Session;
use crate::domain::script::{Job, Text};
use crate::domain::speed::{Metric, Speeds};
use crate::llama::ServerError;
use crate::llama::api::{Completed, Completion, Prompt};

/// The first run makes the timed request so long that each of its halves takes about this time, within these bounds.
const SECONDS: f64 = 2.0;
const SHORTEST: Job = Job { prompt: 64, generated: 16 };
const LONGEST: Job = Job { prompt: 2048, generated: 128 };
const WARM_UP: Job = Job { prompt: 128, generated: 8 };

/// A deep prompt cannot be timed twice without reading it twice, so it is extended this many times.
const DEEP_STEPS: usize = 4;
const DEEP_GENERATED: usize = 32;

pub fn short(session: &mut Session, text: &Text) -> Result<(), ServerError> {
    let job = match session.run.script.timed {
        Some(job) => job,
        None => affordable_job(session, text)?,
    };
    session.run.script.timed = Some(job);
    if !session.reads() {
        time(session, text, WARM_UP)?;
    }
    session.time(|session| time(session, text, job))
}

/// `prompt` is the deep text with its reply.
pub fn deep(session: &mut Session, text: &Text, mut prompt: Vec<u32>) -> Result<(), ServerError> {
    let step = deep_step(session.run.script.depth.unwrap_or_default());
    super::reading::next_token(session, Prompt::Tokens(&prompt))?;
    for more in text.padding(step * DEEP_STEPS).chunks(step) {
        prompt.extend(more);
        let reply = generate(session, &prompt, DEEP_GENERATED, true)?;
        let metrics = [Metric::DeepPrompt, Metric::DeepGeneration, Metric::DeepVerification];
        session.run.timings.add(speeds(session, &reply, metrics));
        prompt.extend(reply.tokens);
    }
    Ok(())
}

/// Returns the context that the timing needs beyond a deep prompt of this length.
pub fn room_at_depth(depth: usize) -> usize {
    DEEP_STEPS * (deep_step(depth) + DEEP_GENERATED)
}

fn deep_step(depth: usize) -> usize {
    (depth / 24).clamp(1, 512)
}

fn affordable_job(session: &mut Session, text: &Text) -> Result<Job, ServerError> {
    // The first request of a new shape can wait for a shader to be compiled.
    time(session, text, WARM_UP)?;
    let rough = time(session, text, WARM_UP)?;
    Ok(Job {
        prompt: affordable_length(rough.get(&Metric::Prompt), SHORTEST.prompt, LONGEST.prompt),
        generated: affordable_length(rough.get(&Metric::Generation), SHORTEST.generated, LONGEST.generated),
    })
}

/// Returns the greatest power of two that takes no more than `SECONDS` at this speed, within the bounds.
fn affordable_length(tokens_a_second: Option<&f64>, shortest: usize, longest: usize) -> usize {
    let affordable = (tokens_a_second.unwrap_or(&0.0) * SECONDS) as usize;
    1 << affordable.clamp(shortest, longest).ilog2()
}

fn time(session: &mut Session, text: &Text, job: Job) -> Result<Speeds, ServerError> {
    let generated = job.generated.min(session.room() / 2);
    let prompt = text.prompt_of(job.prompt.min(session.room() - generated));
    let reply = generate(session, &prompt, generated, false)?;
    Ok(speeds(session, &reply, [Metric::Prompt, Metric::Generation, Metric::Verification]))
}

fn generate(session: &mut Session, prompt: &[u32], count: usize, may_reuse: bool) -> Result<Completed, ServerError> {
    let steered = Completion {
        ignore_eos: true,
        cache_prompt: Some(may_reuse),
        ..session.steered(Prompt::Tokens(prompt), count)?
    };
    if !session.writes_broken_text {
        // Steering would spoil the drafts, so it is kept for a model that cannot do without.
        match session.server.complete(&Completion { logit_bias: Vec::new(), ..steered.clone() }) {
            Err(ServerError::Answered { status: 500, .. }) => session.writes_broken_text = true,
            reply => return reply,
        }
    }
    session.server.complete(&steered)
}

/// The server's own rates are not used, because builds differ in whether they count the first token.
fn speeds(session: &Session, reply: &Completed, [prompt, generation, verification]: [Metric; 3]) -> Speeds {
    let Some(timings) = reply.timings else { return Speeds::new() };

    // The first token comes with the prompt.
    let generated = timings.predicted_n.saturating_sub(1);
    let mut speeds = Speeds::from([
        (prompt, per_second(timings.prompt_n, timings.prompt_ms)),
        (generation, per_second(generated, timings.predicted_ms)),
    ]);
    if session.settings.drafts() {
        let steps = generated.saturating_sub(timings.draft_n_accepted).max(1);
        speeds.insert(verification, per_second(steps, timings.predicted_ms));
    }
    speeds
}

fn per_second(count: usize, milliseconds: Option<f64>) -> f64 {
    count as f64 * 1000.0 / milliseconds.unwrap_or(f64::NAN)
}
