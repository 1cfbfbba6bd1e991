//! An answer for people. Everything put on it is made printable, whatever its origin.

use console::{Alignment, Style, Term, measure_text_width, pad_str};

use crate::text;

const GLUE: &str = "\u{A0}";

pub struct Page {
    text: String,
    width: Option<usize>,
    is_for_stderr: bool,
}

impl Page {
    pub fn new() -> Self {
        Self { text: String::new(), width: width(&Term::stdout()), is_for_stderr: false }
    }

    pub fn for_stderr() -> Self {
        Self { text: String::new(), width: width(&Term::stderr()), is_for_stderr: true }
    }

    /// Prose, wrapped on a terminal.
    pub fn line(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.text += &hanging("", &text::printable(line.as_ref()), "", self.width);
        self
    }

    /// A path or a command, never wrapped.
    pub fn literal(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.text += &(text::printable(line.as_ref()) + "\n");
        self
    }

    /// Starts a new paragraph.
    pub fn heading(&mut self, heading: impl AsRef<str>) -> &mut Self {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        for line in format!("{gap}{}", hanging("", &text::printable(heading.as_ref()), "", self.width)).lines() {
            self.text += &(self.paint(line, Style::new().bold()) + "\n");
        }
        self
    }

    /// Aligned columns, of which the last wraps. Words of verdict get their colour.
    pub fn table(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> &mut Self {
        let clean =
            |row: Vec<String>| row.iter().map(|cell| text::printable(cell).replace('\n', " ")).collect::<Vec<_>>();
        let rows: Vec<_> = rows.into_iter().map(clean).collect();
        let widest = |column: usize| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(widest).collect();
        for (last, first) in rows.iter().filter_map(|row| row.split_last()) {
            let cells = first
                .iter()
                .zip(&widths)
                .map(|(cell, width)| pad_str(&self.verdict(cell), width + 2, Alignment::Left, None).into_owned());
            let start = format!("  {}", text::join(cells, ""));
            // A fix may be a bare command.
            let width = self.width.filter(|_| !matches!(first, [.., label] if label == "fix"));
            self.text += &hanging(&start, &self.verdict(last), &" ".repeat(measure_text_width(&start).min(32)), width);
        }
        self
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    fn verdict(&self, cell: &str) -> String {
        match cell {
            "ok" | "active" => self.paint(cell, Style::new().green()),
            "failed" | "fault" => self.paint(cell, Style::new().red().bold()),
            "warning" | "unknown" => self.paint(cell, Style::new().yellow()),
            "skipped" => self.paint(cell, Style::new().dim()),
            _ => cell.into(),
        }
    }

    fn paint(&self, text: &str, style: Style) -> String {
        if self.is_for_stderr { style.for_stderr() } else { style }.apply_to(text).to_string()
    }
}

pub fn width(term: &Term) -> Option<usize> {
    term.size_checked().map(|(_, columns)| usize::from(columns)).filter(|columns| term.is_term() && *columns >= 40)
}

/// `start` and `text` as one line, or on a terminal as several that break only at spaces outside backticks.
pub fn hanging(start: &str, text: &str, indent: &str, width: Option<usize>) -> String {
    let Some(width) = width.filter(|_| !text.is_empty()) else {
        return format!("{start}{text}").trim_end().to_owned() + "\n";
    };
    let options = textwrap::Options::new(width).initial_indent(start).subsequent_indent(indent);
    // A command cannot be pasted once it is cut in two.
    let glued = text
        .split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 { part.replace(' ', GLUE) } else { part.into() });
    textwrap::fill(
        &text::join(glued, "`"),
        options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
    .replace(GLUE, " ")
        + "\n"
}

/// What a plain enum is called in JSON, which is also what people are shown.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// A table in Markdown whose columns also line up on a terminal.
pub fn markdown_table(heads: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let clean = |row: Vec<String>| row.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect();
    let mut rows: Vec<Vec<String>> =
        [heads.iter().map(|head| head.to_string()).collect()].into_iter().chain(rows).map(clean).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..heads.len()).map(width).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let line = |row: &Vec<String>| {
        format!("| {} |", text::join(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")), " | "))
    };
    text::join(rows.iter().map(line), "\n")
}
