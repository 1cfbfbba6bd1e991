//! What the owner is told of a service that was just added or changed.

use super::Page;
use crate::clock::DAY;
use crate::domain::choices::Choices;
use crate::domain::concern::{ServerStatus, ServiceStatus, Status};
use crate::domain::service::Health;
use crate::text;

pub fn added(page: &mut Page, service: &ServiceStatus, status: &Status, choices: &Choices) {
    let unit = &service.service.unit;
    let healthy = service.server.as_ref().filter(|server| server.health == Health::Healthy);
    match healthy.and_then(|server| Some((server, server.url.as_ref()?))) {
        Some((server, url)) => {
            page.line(format!("{unit} serves at {url}"));
            if url.starts_with("http") {
                how_to_call(page, server, url);
            }
        }
        None if service.server.is_none() => _ = page.line(format!("gfxup looks after {unit}, which is not running")),
        None => _ = page.line(format!("gfxup looks after {unit}")),
    }
    if service.server.as_ref().is_none_or(|server| server.other_program.is_none()) {
        page.line(updates(status, choices));
    }
}

fn how_to_call(page: &mut Page, server: &ServerStatus, url: &str) {
    let model = server.models.first().map_or("MODEL", String::as_str);
    let model =
        if server.is_one_model { String::new() } else { format!(r#""model": {}, "#, serde_json::Value::from(model)) };
    let body = format!(r#"{{{model}"messages": [{{"role": "user", "content": "Hello"}}]}}"#);
    let key = if server.needs_key { r#" -H "Authorization: Bearer $KEY""# } else { "" };
    page.literal(format!("  give an OpenAI client the base URL {url}/v1, or try:"));
    page.literal(format!("  curl {url}/v1/chat/completions{key} -d {}", text::shell_word(body)));
}

fn updates(status: &Status, choices: &Choices) -> String {
    let when = match &status.timer {
        Some(timer) if timer.period != DAY => timer.calendar.as_ref().map(|calendar| format!("at {calendar}")),
        Some(_) => Some("each night".into()),
        None => None,
    };
    match (choices.own_files(), choices.pin(), when) {
        (Some(place), ..) => {
            format!("its build came from `{place}` and gets no updates; `gfxup install` moves it to releases")
        }
        (_, Some(pin), _) => format!("it is pinned to {pin} and gets no updates, until `gfxup pin --off`"),
        (.., Some(when)) => format!("it is updated {when}, and `gfxup status` says how that goes"),
        (.., None) => "`gfxup update` updates it".into(),
    }
}
