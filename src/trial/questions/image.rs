//! An image, which is the only thing that runs a projector.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{Asked, Session, chat, text};
use crate::domain::answers::Answer;
use crate::llama::ServerError;
use crate::llama::api::Prompt;
use crate::trial::subject::Purpose;

const SIDE: u32 = 112;
/// What follows the image at each position. An image weighs most on the tokens right after it.
const CAPTIONS: [&str; 7] = ["", "", "", "A", "The", "It is", "The main colour is"];

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    ImageUrl { image_url: Address },
}

#[derive(Serialize)]
struct Address {
    url: String,
}

/// The image goes through chat, as clients send it. The distributions come from a plain prompt, which has no template.
pub fn ask(session: &mut Session) -> Asked {
    if !session.props.modalities.vision {
        return Ok(None);
    }
    let image = |number| BASE64_STANDARD.encode(bitmap(number));
    let marker = session.props.media_marker.clone().unwrap_or("<__media__>".into());
    let mut positions = Vec::new();
    for (number, caption) in (0..).zip(CAPTIONS) {
        let prompt =
            Prompt::WithMedia { prompt_string: &format!("{marker}{caption}"), multimodal_data: [&image(number)] };
        match session.server.complete(&text::next_token(prompt)) {
            Ok(reply) => positions.push(text::distribution(&reply)),
            // Older builds take an image only through chat.
            Err(ServerError::Answered { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    if session.request.purpose != Purpose::Cpu {
        let part = Part::ImageUrl { image_url: Address { url: format!("data:image/bmp;base64,{}", image(0)) } };
        let chat = chat::brief(session, vec![part])?;
        chat::send(session, &chat)?;
    }
    Ok(Some(if positions.is_empty() { Answer::Answered } else { text::answer(positions) }))
}

/// A BMP of coloured squares on a gradient. Each number gives other squares and colours.
fn bitmap(number: usize) -> Vec<u8> {
    const HEADER: u32 = 54;
    let size = HEADER + SIDE * SIDE * 3;
    // After the sizes come one plane of 24 bits, and six fields that may be zero.
    let fields = [size, 0, HEADER, 40, SIDE, SIDE, 1 | 24 << 16, 0, 0, 0, 0, 0, 0];
    let pixel = |place: u32| {
        let (x, y) = (place % SIDE, place / SIDE);
        let square = 28 + 7 * number as u32;
        let mut colour =
            [(x * 2) as u8, (y * 2) as u8, if (x / square + y / square).is_multiple_of(2) { 230 } else { 20 }];
        colour.rotate_left(number % 3);
        colour
    };
    b"BM"
        .iter()
        .copied()
        .chain(fields.into_iter().flat_map(u32::to_le_bytes))
        .chain((0..SIDE * SIDE).flat_map(pixel))
        .collect()
}
