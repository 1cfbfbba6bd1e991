//! Has a server generate greedily with drafts, and then read that text back without them.
//!
//! Sound drafting only ever keeps a token that the model would have chosen, or one that nearly ties with it.

use super::{Asked, Session, reading, text};
use crate::domain::answers::Answer;
use crate::domain::speed::Metric;
use crate::llama::api::{Completion, Prompt};

const GENERATED: usize = 128;
/// A token is very unlikely if the likeliest one is this many times as probable.
const VERY_UNLIKELY: f64 = 100.0;
/// A drafter that looks for repeated words may find too few for their share to mean anything.
const FEWEST_DRAFTS: usize = 32;

pub fn ask(session: &mut Session) -> Asked {
    if !session.settings.drafts() || !session.settings.generates() {
        return Ok(None);
    }
    let count = GENERATED.min(session.room() / 2);
    let mut tokens = text::script(session)?.cut_to(session.room() - count).prompt();
    let request = Completion { logit_bias: Vec::new(), ..session.steered(Prompt::Tokens(&tokens), count)? };
    let reply = session.server.complete(&request)?;
    if let Some(timings) = reply.timings
        && (timings.draft_n >= FEWEST_DRAFTS || session.settings.drafts_with_model())
    {
        let share = timings.draft_n_accepted as f64 / timings.draft_n.max(1) as f64;
        session.run.timings.add([(Metric::AcceptedDrafts, share)].into());
    }
    if !session.reads() || session.settings.steers_generation() {
        return Ok(Some(Answer::Answered));
    }
    let mut unlikely = 0;
    for token in reply.tokens {
        let read = reading::next_token(session, Prompt::Tokens(&tokens))?;
        let Some(likeliest) = read.likeliest().first() else { return Ok(Some(Answer::Answered)) };
        let own = read.likeliest().iter().find(|entry| entry.id == token);
        if own.is_none_or(|own| own.probability() * VERY_UNLIKELY < likeliest.probability()) {
            unlikely += 1;
        }
        tokens.push(token);
    }
    Ok(Some(Answer::UnlikelyTokens(unlikely)))
}
