//! What a server's `--help` says of its flags.

use crate::text;

#[derive(Clone, Debug, Default)]
pub struct Help {
    rows: Vec<Row>,
}

#[derive(Clone, Debug)]
struct Row {
    /// Each spelling, and the variable.
    names: Vec<String>,
    text: String,
    is_servers_own: bool,
}

impl Help {
    pub fn parse(output: &str) -> Self {
        let mut rows: Vec<Row> = Vec::new();
        let mut is_servers_own = false;
        for line in output.lines() {
            // A row starts its line, and a description that mentions a flag is indented.
            let starts_row = line.find('-').is_some_and(|dash| dash < 10 && line[..dash].trim().is_empty());
            if line.starts_with("-----") {
                is_servers_own = line.contains("example-specific");
            } else if starts_row {
                let words = line.split([' ', ',']).filter(|word| !word.is_empty());
                let names = words.take_while(|word| word.starts_with('-')).map(text::excerpt).collect();
                rows.push(Row { names, text: line.into(), is_servers_own });
            } else if let Some(row) = rows.last_mut() {
                row.names.extend(in_brackets(line, "(env: "));
                row.text = format!("{} {}", row.text, line.trim());
            }
        }
        Self { rows }
    }

    /// Whether it could not be read.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// `name` is a flag or a variable.
    pub fn lists(&self, name: &str) -> bool {
        self.row(name).is_some()
    }

    pub fn long_flags(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().flat_map(|row| &row.names).filter(|name| name.starts_with("--"))
    }

    /// Whether it is in the section of the flags that no other tool has.
    pub fn is_servers_own(&self, name: &str) -> bool {
        self.row(name).is_some_and(|row| row.is_servers_own)
    }

    /// The word that stands for a flag's value, which may list the choices.
    pub fn placeholder(&self, name: &str) -> Option<&str> {
        self.row(name)?.text.split_once(&format!("{name} "))?.1.split_whitespace().next()
    }

    pub fn default_of(&self, name: &str) -> Option<String> {
        in_brackets(&self.row(name)?.text, "(default: ")
    }

    fn row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.names.iter().any(|known| known == name))
    }
}

fn in_brackets(text: &str, opening: &str) -> Option<String> {
    Some(text::excerpt(text.split_once(opening)?.1.split_once(')')?.0))
}
