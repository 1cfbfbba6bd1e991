//! Puts a request's questions to a running server.

mod chat;
mod check;
mod drafting;
mod image;
mod reading;
mod router;
mod speed;
mod template;
mod text;
mod vectors;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Instant;

use super::owners_check::OwnersCheck;
use super::subject::{Purpose, Request, ServerRun};
use crate::domain::answers::Answer;
use crate::domain::question::Question;
use crate::domain::speed::Speeds;
use crate::llama::api::{Completion, PLAIN_WORDS, Prompt, Props};
use crate::llama::{Server, ServerError, Settings};
use crate::manifests::flags::FLAGS;

/// The question that is being asked, if the server would be of use without it.
pub type CurrentQuestion = Cell<Option<Question>>;

const GENERATING: [Question; 10] = [
    Question::Text,
    Question::Drafting,
    Question::FollowUp,
    Question::Template,
    Question::Chat,
    Question::Stream,
    Question::ToolCall,
    Question::JsonSchema,
    Question::Image,
    Question::DeepText,
];

/// The answer is `None` if the question does not suit this model.
type Asked = Result<Option<Answer>, ServerError>;

struct Session<'a> {
    server: &'a mut Server,
    settings: &'a Settings,
    request: &'a Request,
    check: Option<&'a dyn OwnersCheck>,
    props: Props,
    run: ServerRun,
    /// A token that is a whole character, once it has been looked up.
    letter: Option<u32>,
    /// Whether the model has generated text that is not UTF-8, which the server refuses to send.
    writes_broken_text: bool,
    /// Whether the model has reasoned although it was asked not to.
    always_thinks: bool,
}

pub fn ask(
    server: &mut Server,
    settings: &Settings,
    request: &Request,
    check: Option<&dyn OwnersCheck>,
    current: &CurrentQuestion,
) -> Result<ServerRun, ServerError> {
    current.set(None);
    let began = Instant::now();
    let props: Props = server.get("props")?;
    let mut run = ServerRun {
        purpose: request.purpose,
        script: request.script.clone(),
        model: props.model_path.clone(),
        load_seconds: began.elapsed().as_secs_f64(),
        ..ServerRun::default()
    };
    run.footprint.context = props.default_generation_settings.n_ctx;
    let mut session = Session {
        server,
        settings,
        request,
        check,
        props,
        run,
        letter: None,
        writes_broken_text: false,
        always_thinks: false,
    };
    let main = main_question(settings);
    let mut questions = request.questions.clone().unwrap_or_else(|| suitable(main));
    questions.retain(|question| !request.left_out.contains(question));
    while let Some(question) = questions.pop_first() {
        current.set(Some(question).filter(|question| *question != main));
        match session.ask(question) {
            Ok(answer) => session.run.answers.extend(answer.map(|answer| (question, answer))),
            Err(error @ (ServerError::Answered { .. } | ServerError::Malformed { .. })) if question != main => {
                session.run.refusals.insert(question, error.to_string());
            }
            Err(error) => return Err(error),
        }
        // A model that does not pool its embeddings is made to generate.
        if question == Question::Embeddings && request.questions.is_none() && session.is_unpooled() {
            questions.extend(GENERATING.iter().filter(|question| !request.left_out.contains(question)));
        }
    }
    Ok(session.run)
}

/// Returns the question that stands for the server's purpose.
fn main_question(settings: &Settings) -> Question {
    if !settings.names_model() {
        Question::Routing
    } else if settings.reranks() {
        Question::Reranking
    } else if settings.embeds() {
        Question::Embeddings
    } else {
        Question::Text
    }
}

fn suitable(main: Question) -> BTreeSet<Question> {
    let mut questions = BTreeSet::from([main, Question::Page, Question::Models, Question::Check]);
    if main == Question::Text {
        questions.extend(GENERATING);
    }
    questions
}

impl Session<'_> {
    /// Older releases made up a tool format for a template that has none. Later ones dropped that, so it is not relied
    /// on.
    fn template_knows_tools(&self) -> bool {
        self.props.chat_template_tool_use.as_ref().unwrap_or(&self.props.chat_template).contains("tool")
    }

    fn ask(&mut self, question: Question) -> Asked {
        match question {
            Question::Text => text::short(self),
            Question::DeepText => text::deep(self),
            Question::Drafting => drafting::ask(self),
            Question::Embeddings => vectors::embeddings(self),
            Question::Reranking => vectors::reranking(self),
            _ if !self.reads() => Ok(None),
            Question::FollowUp => text::follow_up(self),
            Question::Chat | Question::Stream | Question::ToolCall | Question::JsonSchema => chat::ask(self, question),
            Question::Template => template::ask(self),
            Question::Image => image::ask(self),
            Question::Routing => router::ask(self),
            Question::Page => self.server.send("", None).map(|_| Some(Answer::Answered)),
            Question::Models => router::list(self).map(|_| Some(Answer::Answered)),
            Question::Check => self.check.map_or(Ok(None), |own| check::ask(self, own)),
        }
    }

    fn reads(&self) -> bool {
        self.request.purpose != Purpose::Timing
    }

    fn times(&self) -> bool {
        ![Purpose::Cpu, Purpose::OtherAttention].contains(&self.request.purpose)
    }

    /// Returns the number of tokens that a question may fill.
    fn room(&self) -> usize {
        self.run.footprint.context.min(self.request.max_context.unwrap_or(usize::MAX)).saturating_sub(8)
    }

    fn too_long(&mut self, question: Question) -> Asked {
        self.run.too_long.insert(question);
        Ok(None)
    }

    fn letter(&mut self) -> Result<Option<u32>, ServerError> {
        if self.letter.is_none() {
            self.letter = self.server.tokenize_plain("a")?.last().copied();
        }
        Ok(self.letter)
    }

    /// Makes a greedy request on the first slot. The reply is steered to one letter, which any model can send as text.
    fn steered<'p>(&mut self, prompt: Prompt<'p>, count: usize) -> Result<Completion<'p>, ServerError> {
        Ok(Completion {
            id_slot: Some(0),
            return_tokens: true,
            logit_bias: Vec::from_iter(self.letter()?.map(|token| (token, 1000))),
            // The owner's grammar may allow nothing but the end, and the server then aborts on `ignore_eos`.
            grammar: self.settings.has_any(&FLAGS.grammars).then_some(PLAIN_WORDS),
            samplers: &["temperature"],
            response_fields: &["completion_probabilities", "timings", "tokens"],
            ..Completion::greedy(prompt, count)
        })
    }

    fn is_unpooled(&self) -> bool {
        matches!(self.run.answers.get(&Question::Embeddings), Some(Answer::Vectors(rows)) if rows.len() > vectors::TEXTS)
    }

    /// Times a request. One that is too short to be timed by itself, and that the context keeps from being longer,
    /// is sent until the time is filled. The first then only warms up its shapes.
    fn time(&mut self, mut timed: impl FnMut(&mut Self) -> Result<Speeds, ServerError>) -> Result<(), ServerError> {
        let began = Instant::now();
        let first = timed(self)?;
        if began.elapsed() >= self.request.timing * 4 {
            self.run.timings.add(first);
            return Ok(());
        }
        let began = Instant::now();
        loop {
            let speeds = timed(self)?;
            self.run.timings.add(speeds);
            if began.elapsed() >= self.request.timing {
                return Ok(());
            }
        }
    }
}
