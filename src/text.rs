//! Text from outside: decoding it as people save it, and keeping it inert in a terminal or a shell line.

use std::ffi::OsStr;

/// Decodes UTF-8, or what a byte-order mark announces, and makes every line end in LF.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// Drops escape sequences, control characters and direction overrides. Line breaks stay.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .map(|c| if c == '\t' { ' ' } else { c })
        .filter(|c| is_printable(*c))
        .collect()
}

pub fn is_printable(c: char) -> bool {
    c == '\n' || !(c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}'))
}

/// One printable line of bounded length, for quoting outside text in a message.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 300;
    let line = printable(text).split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// Removes the login from each address in `text`. A password may hold `/`, `?` or `#` that nobody has escaped, so a
/// login reaches to the last `@`. An `@` with no colon before it is part of the path if a slash comes first.
pub fn without_logins(text: &str) -> String {
    let mut cleaned = String::new();
    for word in text.split_inclusive(char::is_whitespace) {
        match login_in(word) {
            Some(login) => cleaned += &word.replacen(&format!("://{login}@"), "://", 1),
            None => cleaned += word,
        }
    }
    cleaned
}

/// Whether an address has a login that a parser of addresses would take for the host or the path.
pub fn has_unescaped_login(address: &str) -> bool {
    login_in(address).is_some_and(|login| login.contains(['/', '?', '#']))
}

fn login_in(address: &str) -> Option<&str> {
    let (_, rest) = address.split_once("://")?;
    let (login, _) = rest.rsplit_once('@')?;
    let authority = login.split(['/', '?', '#']).next()?;
    (authority == login || authority.contains([':', '@'])).then_some(login)
}

/// `word` as one word of a POSIX shell line.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    // No argument can hold a NUL, which is all that cannot be quoted.
    shlex::Quoter::new().allow_nul(true).quote(&word.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

pub fn shell_line<T: AsRef<OsStr>>(words: impl IntoIterator<Item = T>) -> String {
    join(words.into_iter().map(shell_word), " ")
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    join(items, ", ")
}

/// The first few of `items`, and how many more there are.
pub fn first_few(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 3;
    match items.len().saturating_sub(SHOWN) {
        0 => items.join(separator),
        more => format!("{}{separator}and {more} more", items[..SHOWN].join(separator)),
    }
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// The runs of digits in `text`, so that versions and numbered names compare as numbers.
pub fn numbers(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|run| run.parse().ok()).collect()
}

/// Whether `name` is safe as one component of a path and of a URL.
pub fn is_plain_name(name: &str) -> bool {
    name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_decode_alike() {
        let wide = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [
            b"\xEF\xBB\xBFab\r\ncd".to_vec(),
            b"ab\rcd".to_vec(),
            wide(u16::to_le_bytes, "\u{FEFF}ab\r\ncd"),
            wide(u16::to_be_bytes, "\u{FEFF}ab\ncd"),
        ] {
            assert_eq!(decode(&bytes), "ab\ncd");
        }
    }

    #[test]
    fn a_login_goes_whatever_its_password_holds() {
        for password in ["plain", "a/b", "12/b", "a?b", "a#b", "a@b", "a@b/c"] {
            assert_eq!(without_logins(&format!("see https://me:{password}@host/f now")), "see https://host/f now");
        }
        assert_eq!(without_logins("https://host/package@1.0/f"), "https://host/package@1.0/f");
    }

    #[test]
    fn escapes_do_not_reach_the_terminal() {
        assert_eq!(printable("\x1b[31mred\x1b[0m\x07\u{202E}\r\n"), "red\n");
    }

    #[test]
    fn a_shell_reads_quoted_words_back() {
        let words = ["it's", "$(id)", "a b", "", "*", "~", "x\ny", "{a,b}", "a=b"];
        let script = format!("printf '%s|' {}", shell_line(words));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("|") + "|");
    }
}
