//! The exact inputs of a workload's questions. The first run writes them, and every later run gets the same.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// A longer prompt is padded with excerpts of the prose, each of about one sentence.
const EXCERPT: usize = 24;

/// A part that is `None` is written by the run that first needs it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub text: Option<Text>,
    pub image: Option<ImageText>,
    /// The texts to embed or rerank.
    pub documents: Option<Vec<String>>,
    pub timed: Option<Job>,
    /// The length of the deep prompt, or zero for none. It depends on the night, so each trial's first run sets it.
    #[serde(skip)]
    pub depth: Option<usize>,
}

/// A chat request in the model's own template, and the start of the model's reply, as tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Text {
    pub before_prose: Vec<u32>,
    pub prose: Vec<u32>,
    pub after_prose: Vec<u32>,
    pub reply: Vec<u32>,
}

/// A chat request with an image. A server takes an image only with text, so the reply holds the text of each token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageText {
    pub before_image: String,
    pub after_image: String,
    pub reply: Vec<String>,
}

/// A timed request, which reads `prompt` tokens and then generates `generated` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub prompt: usize,
    pub generated: usize,
}

impl Text {
    pub fn prompt(&self) -> Vec<u32> {
        [&self.before_prose[..], &self.prose, &self.after_prose].concat()
    }

    /// Returns the request cut or padded to exactly `length` tokens. Padding goes before the prose, so the end stays
    /// the same.
    pub fn prompt_of(&self, length: usize) -> Vec<u32> {
        let padding = self.padding(length.saturating_sub(self.prompt().len()));
        let short = self.cut_to(length);
        [short.before_prose, padding, short.prose, short.after_prose].concat()
    }

    /// Shortens the request to at most `length` tokens. The prose loses its end, but keeps half of the room.
    #[must_use]
    pub fn cut_to(&self, length: usize) -> Self {
        let mut text = self.clone();
        let template = text.before_prose.len() + text.after_prose.len();
        text.prose.truncate(length.saturating_sub(template).max(length / 2));
        text.after_prose.truncate(length - text.prose.len());
        // The start of the template stays, since the first token may be one that every text must start with.
        text.before_prose.truncate(length - text.prose.len() - text.after_prose.len());
        text
    }

    /// Returns `count` tokens of excerpts in a fixed random order. Repeating the whole prose would be too easy to
    /// predict.
    pub fn padding(&self, count: usize) -> Vec<u32> {
        let mut random = Rng::with_seed(1);
        let excerpts: Vec<_> = self.prose.windows(EXCERPT.min(self.prose.len()).max(1)).collect();
        std::iter::from_fn(|| random.choice(&excerpts).copied()).flatten().copied().take(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_of_any_length_keeps_the_frame_of_the_request() {
        let text = Text {
            before_prose: vec![1, 2, 3],
            prose: (10..110).collect(),
            after_prose: vec![4, 5],
            reply: Vec::new(),
        };
        for length in [6, 9, 50, 105, 106, 4000] {
            let prompt = text.prompt_of(length);
            assert!(prompt.len() == length && prompt[0] == 1 && prompt.ends_with(&[4, 5]), "{length}");
        }
        assert!(text.prompt_of(4000).ends_with(&text.prompt()[3..]));
    }
}
