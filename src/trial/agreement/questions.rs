//! Asks a miniature a case's questions, and measures how far two sets of answers lie apart.
//!
//! A grammar makes both sides emit the same text, so that one near tie cannot send them apart.

use fastrand::Rng;

use crate::llama::api::{self, Completed, Completion, Position};
use crate::llama::miniature::VOCABULARY;
use crate::llama::{Server, ServerError};
use crate::manifests::agreement::{AGREEMENT, Prompt};

/// For each generated token, the log-probability of every token.
type Positions = Vec<Vec<f64>>;

pub struct Answer {
    pub question: String,
    positions: Positions,
}

/// `text` seeds the prompts.
pub fn ask(server: &mut Server, questions: &[Prompt], text: u64) -> Result<Vec<Answer>, ServerError> {
    let mut random = Rng::with_seed(text);
    let mut answers = Vec::new();
    let mut so_far = String::new();
    for question in questions {
        let start = if question.follows { so_far } else { String::new() };
        let forced = letters(&mut random, AGREEMENT.tokens);
        let prompts: Vec<_> =
            (0..question.slots.unwrap_or(1)).map(|_| start.clone() + &letters(&mut random, question.prompt)).collect();
        so_far = prompts[0].clone() + &forced;
        let grammar = format!("root ::= \"{forced}\"");
        let request = |prompt| Completion {
            cache_prompt: Some(question.follows),
            grammar: Some(&grammar),
            n_probs: VOCABULARY,
            ..Completion::greedy(prompt, AGREEMENT.tokens)
        };
        let mut replies = match &prompts[..] {
            [only] => vec![server.complete(&request(api::Prompt::Text(only)))?],
            several => server.post("completion", &request(api::Prompt::Texts(several)))?,
        };
        replies.sort_by_key(|reply| reply.index);
        answers.extend(
            replies.iter().map(|reply| Answer { question: question.name.clone(), positions: positions(reply) }),
        );
    }
    Ok(answers)
}

fn letters(random: &mut Rng, count: usize) -> String {
    std::iter::repeat_with(|| random.alphanumeric()).take(count).collect()
}

impl Answer {
    /// Returns whether other answers can be measured against this one.
    pub fn is_usable(&self) -> bool {
        self.positions.len() == AGREEMENT.tokens
            && self.positions.iter().all(|position| deviation(position).is_normal())
    }
}

/// Returns the greatest distance, and the question that has it. Each question is judged by itself, so that a fault in
/// one short question does not drown among the rest.
pub fn farthest<'a>(expected: &'a [Answer], given: &[Answer]) -> (f64, &'a str) {
    let distances = expected
        .iter()
        .enumerate()
        .map(|(index, expected)| (median_distance(expected, given.get(index)), expected.question.as_str()));
    distances.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
}

/// The median is taken because a near tie in expert routing moves single positions on a healthy GPU.
fn median_distance(expected: &Answer, given: Option<&Answer>) -> f64 {
    let mut distances = Vec::new();
    for (position, expected) in expected.positions.iter().enumerate() {
        let given = given.and_then(|given| given.positions.get(position));
        distances.push(given.map_or(f64::INFINITY, |given| distance(expected, given)));
    }
    distances.sort_by(f64::total_cmp);
    distances.get(distances.len() / 2).copied().unwrap_or(f64::INFINITY)
}

/// Divides the standard deviation of the differences by that of the expected values. 0 is equal, and about 1.4 is
/// unrelated.
fn distance(expected: &[f64], given: &[f64]) -> f64 {
    let differences: Vec<_> = expected.iter().zip(given).map(|(expected, given)| expected - given).collect();
    let distance = deviation(&differences) / deviation(expected);
    if distance.is_nan() { f64::INFINITY } else { distance }
}

fn deviation(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

fn positions(reply: &Completed) -> Positions {
    reply.completion_probabilities.iter().map(log_probabilities).collect()
}

/// A token that the server left out gets NaN.
fn log_probabilities(position: &Position) -> Vec<f64> {
    let mut row = vec![f64::NAN; VOCABULARY];
    for entry in position.top_logprobs.iter().filter(|entry| (entry.id as usize) < VOCABULARY) {
        row[entry.id as usize] = entry.logprob();
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(question: &str, rows: [[f64; 3]; 3]) -> Answer {
        Answer { question: question.into(), positions: rows.map(Vec::from).into() }
    }

    #[test]
    fn one_odd_position_is_ignored_and_one_odd_question_is_not() {
        let right = [1.0, 2.0, 3.0];
        let shifted = [6.0, 7.0, 8.0];
        let reversed = [3.0, 2.0, 1.0];
        let expected = [answer("long", [right; 3]), answer("short", [right; 3])];
        let near_tie = || answer("long", [shifted, reversed, right]);
        assert_eq!(farthest(&expected, &[near_tie(), answer("short", [right; 3])]).0, 0.0);
        assert_eq!(farthest(&expected, &[near_tie(), answer("short", [reversed, reversed, right])]), (2.0, "short"));
        assert_eq!(farthest(&expected, &[near_tie(), answer("short", [[f64::NAN; 3]; 3])]).0, f64::INFINITY);
        assert_eq!(farthest(&expected, &[near_tie()]), (f64::INFINITY, "short"));
    }
}
