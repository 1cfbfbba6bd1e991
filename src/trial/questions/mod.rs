//! Puts a request's questions to a running server.

mod chat;
mod check;
mod image;
mod router;
mod text;
mod vectors;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::Path;

use super::subject::{Purpose, Request, ServerRun};
use crate::domain::answers::{Answer, Question};
use crate::llama::api::Props;
use crate::llama::{Server, ServerError, Settings};

/// The question in hand, if the server would be of use without it.
pub type Place = Cell<Option<Question>>;

const GENERATING: [Question; 8] = [
    Question::Text,
    Question::FollowUp,
    Question::Chat,
    Question::Stream,
    Question::ToolCall,
    Question::JsonSchema,
    Question::Image,
    Question::DeepText,
];

/// `None` if the question does not suit this model.
type Asked = Result<Option<Answer>, ServerError>;

struct Session<'a> {
    server: &'a mut Server,
    settings: &'a Settings,
    request: &'a Request,
    check: Option<&'a Path>,
    props: Props,
    run: ServerRun,
    /// Whether this run settles the lengths of the questions.
    is_sizing: bool,
    /// Whether timed runs are made to repeat one letter.
    is_steered: bool,
}

pub fn ask(
    server: &mut Server,
    settings: &Settings,
    request: &Request,
    check: Option<&Path>,
    place: &Place,
) -> Result<ServerRun, ServerError> {
    place.set(None);
    let props: Props = server.get("props")?;
    let mut run =
        ServerRun { sizes: request.sizes.unwrap_or_default(), model: props.model_path.clone(), ..ServerRun::default() };
    run.footprint.context = props.default_generation_settings.n_ctx;
    let is_sizing = request.sizes.is_none_or(|sizes| sizes.text.max(sizes.input) >= run.footprint.context.max(1));
    let mut session = Session { server, settings, request, check, props, run, is_sizing, is_steered: false };
    let main = main_question(settings);
    let mut questions = request.questions.clone().unwrap_or_else(|| suitable(main));
    questions.retain(|question| !request.left_out.contains(question));
    while let Some(question) = questions.pop_first() {
        place.set(Some(question).filter(|question| *question != main));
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

/// What the server is there for.
fn main_question(settings: &Settings) -> Question {
    match () {
        () if !settings.names_model() => Question::Routing,
        () if settings.is_on("--reranking") || settings.value("--pooling") == Some("rank") => Question::Reranking,
        () if settings.is_on("--embeddings") || settings.is_on("--embd-gemma-default") => Question::Embeddings,
        () => Question::Text,
    }
}

fn suitable(main: Question) -> BTreeSet<Question> {
    let generating = GENERATING.into_iter().filter(|_| main == Question::Text);
    generating.chain([main, Question::Page, Question::Models, Question::Check]).collect()
}

impl Session<'_> {
    fn ask(&mut self, question: Question) -> Asked {
        match question {
            Question::Text => text::short(self),
            Question::DeepText => text::deep(self),
            Question::Embeddings => vectors::embeddings(self),
            Question::Reranking => vectors::reranking(self),
            _ if !self.reads() => Ok(None),
            Question::FollowUp => text::follow_up(self),
            Question::Chat | Question::Stream | Question::ToolCall | Question::JsonSchema => chat::ask(self, question),
            Question::Image => image::ask(self),
            Question::Routing => router::ask(self),
            Question::Page => self.server.send("", None).map(|_| Some(Answer::Answered)),
            Question::Models => router::list(self).map(|_| Some(Answer::Answered)),
            Question::Check => self.check.map_or(Ok(None), |program| check::ask(self, program)),
        }
    }

    fn reads(&self) -> bool {
        self.request.purpose != Purpose::Timing
    }

    fn times(&self) -> bool {
        self.request.purpose != Purpose::Cpu
    }

    /// The tokens of context that a question may fill.
    fn room(&self) -> usize {
        self.run.footprint.context.saturating_sub(8)
    }

    fn is_unpooled(&self) -> bool {
        matches!(self.run.answers.get(&Question::Embeddings), Some(Answer::Vectors(rows)) if rows.len() > vectors::TEXTS)
    }

    /// Repeats a timed run as often as the request's effort asks.
    fn repeat(&mut self, mut timed_run: impl FnMut(&mut Self) -> Result<(), ServerError>) -> Result<(), ServerError> {
        // A run this long has averaged out the noise by itself.
        const LONG: std::time::Duration = std::time::Duration::from_secs(20);
        let (effort, began, waited) = (self.request.effort, std::time::Instant::now(), self.server.time_waited());
        for count in 1..=effort.runs * 8 {
            timed_run(self)?;
            if began.elapsed() > LONG || (count >= effort.runs && began.elapsed() >= effort.least) {
                break;
            }
        }
        self.note_waiting(began, waited);
        Ok(())
    }

    fn note_waiting(&mut self, began: std::time::Instant, waited_before: std::time::Duration) {
        let share = self.server.time_waited().saturating_sub(waited_before).div_duration_f64(began.elapsed());
        self.run.turn.waiting = self.run.turn.waiting.max(share);
    }
}
