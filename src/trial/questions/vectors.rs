//! Asks for embeddings and reranking. Their replies have no timings, so they are timed by the wall clock.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::text::PASSAGE;
use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::domain::speed::Metric;
use crate::llama::{Server, ServerError};

pub const TEXTS: usize = 4;
/// A model that does not pool gives a vector for each token, of which this many are kept.
const UNPOOLED: usize = 2;

#[derive(Serialize)]
struct Embed<'a> {
    input: &'a [String],
}

#[derive(Deserialize)]
struct Embedded {
    data: Vec<Entry<Vec<Option<f32>>>>,
}

#[derive(Deserialize)]
struct Entry<T> {
    index: usize,
    #[serde(alias = "relevance_score")]
    embedding: T,
}

#[derive(Serialize)]
struct Rerank<'a> {
    query: &'a str,
    documents: &'a [String],
}

#[derive(Deserialize)]
struct Reranked {
    results: Vec<Entry<Option<f32>>>,
}

pub fn embeddings(session: &mut Session) -> Asked {
    let input = documents(session, 1.0);
    let ask = |server: &mut Server| {
        let vectors = match server.post::<Embedded>("v1/embeddings", &Embed { input: &input }) {
            // Only llama.cpp's own endpoint gives a vector for each token.
            Err(ServerError::Answered { status: 400, .. }) => {
                let texts = in_order(server.post::<Vec<Entry<Vec<_>>>>("embeddings", &Embed { input: &input })?);
                texts.into_iter().flat_map(|tokens| tokens.into_iter().rev().take(UNPOOLED)).collect()
            }
            reply => in_order(reply?.data),
        };
        Ok(Answer::Vectors(vectors.into_iter().map(numbers).collect()))
    };
    answer_and_time(session, Metric::Embedding, &input, ask)
}

pub fn reranking(session: &mut Session) -> Asked {
    // The query needs the rest of the room.
    let documents = documents(session, 0.75);
    // The query comes from one of them, so that a trained model's scores lie far apart.
    let query: String = documents[1].chars().take(documents[1].len() * 2 / 3).collect();
    let ask = |server: &mut Server| {
        let reply: Reranked = server.post("v1/rerank", &Rerank { query: &query, documents: &documents })?;
        Ok(Answer::Scores(numbers(in_order(reply.results))))
    };
    answer_and_time(session, Metric::Reranking, &documents, ask)
}

fn answer_and_time(
    session: &mut Session,
    metric: Metric,
    texts: &[String],
    ask: impl Fn(&mut Server) -> Result<Answer, ServerError>,
) -> Asked {
    let answer = ask(session.server)?;
    if session.times() {
        let tokens = session.server.tokenize(&texts.join(" "))?.len() as f64;
        session.time(|session| {
            let began = Instant::now();
            ask(session.server)?;
            Ok([(metric, tokens / began.elapsed().as_secs_f64())].into())
        })?;
    }
    Ok(Some(answer))
}

/// Returns the script's documents. New ones must fit in `share` of a micro-batch, even if each character is a token.
fn documents(session: &mut Session, share: f64) -> Vec<String> {
    let longest = session.settings.micro_batch().min(session.room()).min(512).saturating_sub(8);
    session.run.script.documents.get_or_insert_with(|| texts((longest as f64 * share) as usize)).clone()
}

/// Returns parts of the passage. Each is twice as long as the one before, and the last has `longest` characters.
fn texts(longest: usize) -> Vec<String> {
    let mut texts = Vec::new();
    for index in 0..TEXTS {
        let length = (longest >> (TEXTS - 1 - index)).max(1);
        texts.push(PASSAGE.chars().cycle().skip(index * 97).take(length).collect());
    }
    texts
}

fn in_order<T>(mut entries: Vec<Entry<T>>) -> Vec<T> {
    entries.sort_by_key(|entry| entry.index);
    entries.into_iter().map(|entry| entry.embedding).collect()
}

/// JSON has no NaN, so it arrives as null.
fn numbers(values: Vec<Option<f32>>) -> Vec<f32> {
    values.into_iter().map(|value| value.unwrap_or(f32::NAN)).collect()
}
