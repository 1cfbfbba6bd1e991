//! Checks the model's chat template. A template that drops a message ruins every chat, although the model computes
//! correctly.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::chat::{self, Chat, Message};
use super::{Asked, Session};
use crate::domain::answers::Answer;
use crate::llama::ServerError;

/// Each part of a chat, and words that stand for it in the formatted prompt.
const SYSTEM: (&str, &str) = ("the system message", "Answer as a lighthouse keeper.");
const QUESTION: (&str, &str) = ("the user's message", "When does the ferry leave?");
const REPLY: (&str, &str) = ("the assistant's message", "It leaves a little after six.");
const FOLLOW_UP: (&str, &str) = ("the user's second message", "And when does it return?");
const TOOL: (&str, &str) = ("the tool", chat::TOOL_DESCRIPTION);

#[derive(Deserialize)]
struct Formatted {
    prompt: String,
}

/// The answer names the parts that the template keeps. They are sent apart, since some templates refuse a system message.
pub fn ask(session: &mut Session) -> Asked {
    let mut chats = vec![
        (Chat::of(vec![message("system", SYSTEM), message("user", QUESTION)]), vec![SYSTEM]),
        (
            Chat::of(vec![message("user", QUESTION), message("assistant", REPLY), message("user", FOLLOW_UP)]),
            vec![QUESTION, REPLY, FOLLOW_UP],
        ),
    ];
    if session.template_knows_tools() {
        chats.push((Chat::of(vec![message("user", QUESTION)]).with_tool()?, vec![TOOL]));
    }
    let mut kept = BTreeSet::new();
    for (chat, parts) in chats {
        let prompt = format(session, &chat)?.unwrap_or_default();
        kept.extend(parts.iter().filter(|(_, words)| prompt.contains(words)).map(|(part, _)| part.to_string()));
    }
    Ok(Some(Answer::Names(kept)))
}

/// Returns the prompt that a chat with this one message becomes. With no usable template, that is the message itself.
pub fn as_prompt(session: &mut Session, content: &str) -> Result<String, ServerError> {
    let formatted = format(session, &Chat::of(vec![Message { role: "user", content }]))?;
    Ok(formatted.filter(|prompt| prompt.contains(content.trim())).unwrap_or(content.into()))
}

/// Returns `None` if the server or its template refuses the chat.
fn format(session: &mut Session, chat: &Chat<&str>) -> Result<Option<String>, ServerError> {
    match session.server.post::<Formatted>("apply-template", chat) {
        Ok(formatted) => Ok(Some(formatted.prompt)),
        Err(ServerError::Answered { .. } | ServerError::Malformed { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

fn message(role: &'static str, (_, content): (&str, &'static str)) -> Message<&'static str> {
    Message { role, content }
}
