//! Asks about an image, which is the only way to exercise a projector.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::reading::{self, Transcript};
use super::{Asked, Session, chat, template};
use crate::domain::answers::Answer;
use crate::domain::script::ImageText;
use crate::llama::ServerError;

const SIDE: u32 = 224;
const REQUEST: &str = "Describe the colours and the shapes in this picture in detail.";
const REPLY: usize = 48;
const BATCH_SIZES: [usize; 6] = [2, 3, 4, 5, 6, 7];

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    ImageUrl { image_url: Address },
}

#[derive(Serialize)]
struct Address {
    url: String,
}

/// The image is read with a reply as the text is, and then sent through chat as clients send it.
pub fn ask(session: &mut Session) -> Asked {
    if !session.props.modalities.vision {
        return Ok(None);
    }
    let image = BASE64_STANDARD.encode(bitmap());
    let answer = match read(session, &image) {
        // Older builds take an image only through chat.
        Err(ServerError::Answered { .. }) => Answer::Answered,
        answer => answer?,
    };
    let part = Part::ImageUrl { image_url: Address { url: format!("data:image/bmp;base64,{image}") } };
    let chat = chat::brief(session, vec![part])?;
    chat::send(session, &chat)?;
    Ok(Some(answer))
}

fn read(session: &mut Session, image: &str) -> Result<Answer, ServerError> {
    // Each start of a server may have another marker.
    let marker = session.props.media_marker.clone().unwrap_or("<__media__>".into());
    let mut text = match session.run.script.image.clone() {
        Some(text) => text,
        None => {
            let prompt = template::as_prompt(session, &format!("{REQUEST}{marker}"))?;
            let (before, after) = prompt.split_once(&marker).unwrap_or_default();
            ImageText { before_image: before.into(), after_image: after.into(), reply: Vec::new() }
        }
    };
    let is_new = text.reply.is_empty();
    let length = if is_new { REPLY } else { text.reply.len() };
    let prompt = format!("{}{marker}{}", text.before_image, text.after_image);
    let mut transcript = Transcript::Image { prompt: &prompt, image, reply: &mut text.reply };
    let mut read = reading::singly(session, &mut transcript, length)?;
    // The text has judged the kernels for batches. Here they only give the noise, which one run is enough for.
    // Where the time or the context has run out, or a batch is refused, the noise of the text stands in.
    if is_new && read.singly.len() == REPLY {
        match reading::in_batches(session, &transcript, &BATCH_SIZES, read.singly.len()) {
            Err(ServerError::Answered { .. }) => {}
            batched => read.batched = batched?,
        }
    }
    session.run.script.image = Some(text);
    Ok(reading::answer(read))
}

/// Draws a BMP of a red disc and a yellow square above green stripes, on a sky that fades from blue.
fn bitmap() -> Vec<u8> {
    const HEADER: u32 = 54;
    // After the sizes come one plane of 24 bits, and six fields that may be zero.
    let fields = [HEADER + SIDE * SIDE * 3, 0, HEADER, 40, SIDE, SIDE, 1 | 24 << 16, 0, 0, 0, 0, 0, 0];
    let mut bytes = b"BM".to_vec();
    bytes.extend(fields.into_iter().flat_map(u32::to_le_bytes));
    // The rows go from the bottom up, and each pixel is blue, green and red.
    for y in 0..SIDE {
        for x in 0..SIDE {
            bytes.extend(if x.abs_diff(70).pow(2) + y.abs_diff(150).pow(2) < 40 * 40 {
                [30, 30, 220]
            } else if (130..190).contains(&x) && (80..140).contains(&y) {
                [40, 220, 240]
            } else if y < 60 {
                [40, if x / 16 % 2 == 0 { 170 } else { 110 }, 30]
            } else {
                [250, (280 - y / 2).min(255) as u8, (280 - y) as u8]
            });
        }
    }
    bytes
}
