//! Cuts bytes, as people paste and save them, into clean lines of bounded length.

use std::borrow::Cow;

use encoding_rs::{Decoder, UTF_8};

/// A longer line is read in pieces, which overlap so that no signature is cut in two.
const LONGEST: usize = 8 << 10;
const OVERLAP: usize = 512;

/// What survives of quote marks and colour codes after JSON, HTML, journald or a word processor.
const SPELLINGS: [(&str, &str); 17] = [
    ("\\u001b", "\x1b"),
    ("\\x1b", "\x1b"),
    ("#033", "\x1b"),
    ("^[", "\x1b"),
    ("␛", "\x1b"),
    ("\\\"", "'"),
    ("\\u0027", "'"),
    ("\\u003c", "<"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&#39;", "'"),
    ("&#x27;", "'"),
    ("&quot;", "'"),
    ("‘", "'"),
    ("’", "'"),
    ("“", "'"),
    ("”", "'"),
];

pub struct Lines {
    decoder: Decoder,
    /// The line that has not ended yet.
    pending: String,
}

impl Default for Lines {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder(), pending: String::new() }
    }
}

impl Lines {
    /// The text that can be read once `bytes` have come too.
    pub fn take(&mut self, bytes: &[u8]) -> String {
        let mut text = std::mem::take(&mut self.pending);
        text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        let unended = memchr::memrchr2(b'\n', b'\r', text.as_bytes()).map_or(0, |end| end + 1);
        self.pending = match text.len() - unended {
            LONGEST.. => text[boundary(&text, text.len() - OVERLAP)..].into(),
            _ => text.split_off(unended),
        };
        text
    }

    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.pending)
    }
}

/// The lines of `text`, with each long one in pieces.
pub fn split(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]) {
        let line = &text[start..end];
        for at in (0..line.len()).step_by(LONGEST) {
            pieces.push(&line[boundary(line, at)..boundary(line, at + LONGEST + OVERLAP)]);
        }
        start = end + 1;
    }
    pieces
}

/// Takes out colours and escapes. One raw line can give several, since JSON logs hold whole lines inside their strings.
pub fn unescape<'a>(raw: &'a str, mut emit: impl FnMut(Cow<'a, str>)) {
    let bytes = raw.as_bytes();
    let is_plain = raw.is_ascii()
        && memchr::memchr3(b'\\', b'#', b'^', bytes).is_none()
        && memchr::memchr2(b'&', 0x1b, bytes).is_none();
    if is_plain {
        emit(Cow::Borrowed(raw));
        return;
    }
    for line in without_escapes(raw).split("\\n") {
        emit(Cow::Owned(line.into()));
    }
}

/// Makes each run of spaces one space and every quote mark `'`, which is the form that the patterns are written for.
pub fn fold(line: &str) -> String {
    let mut folded = Vec::with_capacity(line.len());
    let mut last = b' ';
    for byte in line.trim_start_matches(['>', ' ']).bytes() {
        let byte = FOLDED[usize::from(byte)];
        if byte != 0 && (byte != b' ' || last != b' ') {
            folded.push(byte);
            last = byte;
        }
    }
    folded.truncate(folded.trim_ascii_end().len());
    String::from_utf8(folded).unwrap_or_default()
}

/// What each byte of a line becomes. A 0 is left out.
const FOLDED: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = match byte as u8 {
            b'"' | b'`' => b'\'',
            b'\t'..=b'\r' => b' ',
            ..b' ' | 0x7f => 0,
            other => other,
        };
        byte += 1;
    }
    table
};

fn without_escapes(raw: &str) -> Cow<'_, str> {
    let mut line = Cow::Borrowed(raw);
    for (spelling, meaning) in SPELLINGS {
        if memchr::memchr(spelling.as_bytes()[0], raw.as_bytes()).is_some() && line.contains(spelling) {
            line = Cow::Owned(line.replace(spelling, meaning));
        }
    }
    if line.contains('\x1b') {
        line = Cow::Owned(console::strip_ansi_codes(&line).into_owned());
    }
    if line.is_ascii() {
        return line;
    }
    let spaced = line.chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    spaced.filter(|c| !c.is_control() && !matches!(c, '\u{FEFF}' | '\u{200B}')).collect()
}

/// The nearest place to cut at `at` or before it.
fn boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
}
