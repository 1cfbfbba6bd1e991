//! Sends chat requests as clients do. Only the form of a reply is compared, so a changed template is no fault.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::domain::question::Question;
use crate::llama::ServerError;
use crate::trial::subject::Purpose;

const PATH: &str = "v1/chat/completions";
const PROMPTS: [&str; 3] = ["What is the weather in Paris?", "Look up the weather for Oslo.", "Is it raining in Lima?"];
const SCHEMA: &str = r#"{"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris", "Oslo", "Lima"]}},
    "required": ["city"], "additionalProperties": false}"#;
const TOOL: &str = "weather";
pub const TOOL_DESCRIPTION: &str = "Tells the weather of a city";
/// A model that always thinks needs this many tokens before it gets to a tool call or a schema.
const ROOM_TO_THINK: usize = 1024;

#[derive(Default, Serialize)]
pub struct Chat<'a, Content> {
    messages: Vec<Message<Content>>,
    max_tokens: usize,
    temperature: f32,
    stream: bool,
    /// The first slot is always used. Slots can share one cache, where another slot's text would leave no room for an
    /// image.
    id_slot: u8,
    chat_template_kwargs: TemplateOptions,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logit_bias: Vec<(u32, i32)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Format<'a>>,
}

#[derive(Serialize)]
pub struct Message<Content> {
    pub role: &'static str,
    pub content: Content,
}

/// A thinking model would use up a short reply before it answered.
#[derive(Default, Serialize)]
struct TemplateOptions {
    enable_thinking: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "snake_case")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a RawValue },
}

#[derive(Serialize)]
#[serde(tag = "type", content = "json_schema", rename_all = "snake_case")]
enum Format<'a> {
    JsonSchema { name: &'a str, schema: &'a RawValue },
}

#[derive(Deserialize)]
struct Reply {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(alias = "delta")]
    message: Said,
}

#[derive(Deserialize)]
struct Said {
    content: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
}

#[derive(Deserialize)]
struct ToolCall {
    function: Called,
}

#[derive(Deserialize)]
struct Called {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Filled {
    city: String,
}

impl<Content: Default> Chat<'_, Content> {
    pub fn of(messages: Vec<Message<Content>>) -> Self {
        Self { messages, max_tokens: 4, ..Self::default() }
    }

    pub fn with_tool(self) -> Result<Self, ServerError> {
        let tool = Tool::Function { name: TOOL, description: TOOL_DESCRIPTION, parameters: schema()? };
        Ok(Self { tools: vec![tool], ..self })
    }
}

fn schema() -> std::io::Result<&'static RawValue> {
    Ok(serde_json::from_str(SCHEMA)?)
}

pub fn ask(session: &mut Session, question: Question) -> Asked {
    if matches!(question, Question::Chat | Question::Stream) {
        let steered = attempt(session, question, PROMPTS[0], Steering::OneLetter);
        if is_parsed(&steered)? {
            return steered;
        }
        return attempt(session, question, PROMPTS[0], Steering::None).or(steered);
    }
    if gives_form(session, question)? {
        return Ok(Some(Answer::Parsed));
    }
    // All that can be asked now is that the server accepts the request. A baseline does not rely on a reply that the
    // model wrote freely, since that may fail next time.
    let mut asked = attempt(session, question, PROMPTS[0], Steering::OneLetter);
    let is_baseline = session.request.purpose == Purpose::Baseline;
    if asked.is_err() && !is_baseline && !matches!(asked, Err(ServerError::Ended(_))) {
        asked = attempt(session, question, PROMPTS[1], Steering::None);
    }
    asked?;
    Ok(Some(Answer::Answered))
}

/// Returns whether the model writes a proper tool call, or JSON that fits the schema. A small model fails at these by
/// chance. So a baseline demands the right form for every prompt, and a candidate need only give it for one.
fn gives_form(session: &mut Session, question: Question) -> Result<bool, ServerError> {
    let is_baseline = session.request.purpose == Purpose::Baseline;
    let can_have_form = question != Question::ToolCall || session.template_knows_tools();
    if !can_have_form || !(is_baseline || session.request.parsed.contains(&question)) {
        return Ok(false);
    }
    for prompt in PROMPTS {
        match (is_parsed(&attempt(session, question, prompt, Steering::None))?, is_baseline) {
            (false, true) => return Ok(false),
            (true, false) => return Ok(true),
            _ => {}
        }
    }
    Ok(is_baseline)
}

/// Makes a short request whose reply is steered to whole characters.
pub fn brief<'a, Content: Default>(session: &mut Session, content: Content) -> Result<Chat<'a, Content>, ServerError> {
    let logit_bias = Vec::from_iter(session.letter()?.map(|token| (token, 100)));
    Ok(Chat { logit_bias, ..Chat::of(vec![Message { role: "user", content }]) })
}

pub fn send(session: &mut Session, chat: &Chat<impl Serialize>) -> Result<(), ServerError> {
    session.server.post::<Reply>(PATH, chat).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Steering {
    None,
    OneLetter,
}

fn attempt(session: &mut Session, question: Question, prompt: &str, steering: Steering) -> Asked {
    let needs_whole_reply = steering == Steering::None && matches!(question, Question::ToolCall | Question::JsonSchema);
    let mut chat = brief(session, prompt)?;
    if steering == Steering::None {
        chat.logit_bias.clear();
        chat.max_tokens = 8;
    }
    if needs_whole_reply {
        chat.max_tokens = if session.always_thinks { ROOM_TO_THINK } else { 64 };
    }
    match question {
        Question::ToolCall => chat = Chat { tool_choice: Some("required"), ..chat.with_tool()? },
        Question::JsonSchema => chat.response_format = Some(Format::JsonSchema { name: "place", schema: schema()? }),
        _ => chat.stream = question == Question::Stream,
    }
    let said = if chat.stream {
        let body = serde_json::to_vec(&chat).map_err(std::io::Error::from)?;
        chunks(&session.server.send(PATH, Some(body))?)?
    } else {
        session.server.post::<Reply>(PATH, &chat)?.choices
    };
    let has_form = said.iter().any(|choice| has_form(&choice.message, question));
    let has_thought = said.iter().flat_map(|choice| &choice.message.reasoning_content).any(|text| !text.is_empty());
    if needs_whole_reply && !has_form && has_thought && !session.always_thinks {
        session.always_thinks = true;
        return attempt(session, question, prompt, steering);
    }
    Ok(Some(if has_form { Answer::Parsed } else { Answer::Answered }))
}

/// Returns the choices of all the events in a stream.
fn chunks(body: &[u8]) -> Result<Vec<Choice>, ServerError> {
    let body = String::from_utf8_lossy(body);
    let events = body.lines().filter_map(|line| line.strip_prefix("data:")).filter(|data| data.trim() != "[DONE]");
    let replies = events.map(|data| crate::llama::parse_reply::<Reply>(PATH, data.as_bytes()));
    Ok(replies.collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(|reply| reply.choices).collect())
}

fn has_form(said: &Said, question: Question) -> bool {
    match question {
        Question::ToolCall => said
            .tool_calls
            .iter()
            .flatten()
            .any(|call| call.function.name == TOOL && fits_schema(&call.function.arguments)),
        Question::JsonSchema => said.content.as_deref().is_some_and(fits_schema),
        _ => said.content.iter().chain(&said.reasoning_content).any(|text| !text.is_empty()),
    }
}

fn fits_schema(json: &str) -> bool {
    serde_json::from_str::<Filled>(json).is_ok_and(|filled| !filled.city.is_empty())
}

/// Returns whether the reply had the right form. It fails if the server has ended, so that it is not asked again.
fn is_parsed(asked: &Asked) -> Result<bool, ServerError> {
    match asked {
        Err(ServerError::Ended(ending)) => Err(ServerError::Ended(*ending)),
        _ => Ok(matches!(asked, Ok(Some(Answer::Parsed)))),
    }
}
