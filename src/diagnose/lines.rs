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
    line: Vec<u8>,
    clean: String,
}

impl Default for Lines {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder(), line: Vec::new(), clean: String::new() }
    }
}

impl Lines {
    pub fn finish(&mut self, emit: &mut dyn FnMut(&str)) {
        self.flush(0, emit);
    }

    pub fn feed(&mut self, bytes: &[u8], emit: &mut dyn FnMut(&str)) {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        let bytes = text.as_bytes();
        for piece in bytes.chunks(LONGEST).flat_map(|chunk| chunk.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')))
        {
            self.line.extend_from_slice(piece);
            if matches!(piece.last(), Some(b'\n' | b'\r')) {
                self.flush(0, emit);
            } else if self.line.len() >= LONGEST {
                self.flush(OVERLAP, emit);
            }
        }
    }

    fn flush(&mut self, keep: usize, emit: &mut dyn FnMut(&str)) {
        let mut line = String::from_utf8_lossy(&self.line);
        if !line.is_ascii() || line.contains(['\\', '#', '^', '&']) {
            for (spelling, meaning) in SPELLINGS {
                if line.contains(spelling) {
                    line = Cow::Owned(line.replace(spelling, meaning));
                }
            }
        }
        if line.contains('\x1b') {
            line = Cow::Owned(console::strip_ansi_codes(&line).into_owned());
        }
        // JSON logs hold whole lines inside their strings.
        for part in line.split("\\n") {
            self.clean.clear();
            for c in part.trim_start_matches(['>', ' ']).chars() {
                match c {
                    '"' | '`' => self.clean.push('\''),
                    '!'..='~' => self.clean.push(c),
                    _ if c.is_whitespace() && !self.clean.is_empty() && !self.clean.ends_with(' ') => {
                        self.clean.push(' ')
                    }
                    _ if c.is_whitespace() || c.is_control() || matches!(c, '\u{FEFF}' | '\u{200B}') => {}
                    _ => self.clean.push(c),
                }
            }
            if !self.clean.is_empty() {
                emit(self.clean.trim_end());
            }
        }
        self.line.drain(..self.line.len() - keep);
    }
}
