//! Removes who and where from text that is meant for a public bug report.

use regex::{Captures, Regex};

use crate::host::Sysroot;
use crate::process::is_secret;

/// Shapes that give someone away whatever this machine is called.
const SHAPES: [(&str, &str); 9] = [
    (r"([a-z][a-z0-9+.-]*://)[^\s`'\x22]+", "$1<address>"),
    (r"\b(gh[opsur]_|github_pat_|hf_|sk-|glpat-)[\w-]{8,}", "<token>"),
    (r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "<address>"),
    (r"(/home|/Users|/run/media|/media)/[^/\s`':]+", "$1/<user>"),
    (r"GPU-[0-9a-f]{4,}", "GPU-<serial>"),
    (r"\b([0-9a-f]{2}:){5}[0-9a-f]{2}\b", "<address>"),
    (r"\b([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}\b", "<address>"),
    (r"\b([0-9a-f]{1,4}:)+:([0-9a-f]{1,4}:)*[0-9a-f]{1,4}\b", "<address>"),
    // Four-part version numbers look the same, but follow a dot, a letter or a dash.
    (r"(^|[^\w.-])(\d{1,3}\.){3}\d{1,3}\b", "$1<address>"),
];

/// Names that say nothing about anyone, and that the report needs as words.
const GENERIC: [&str; 10] =
    ["root", "user", "home", "localhost", "ubuntu", "debian", "fedora", "linux", "gfxup", "amd"];

pub struct Redactor {
    /// Longest first, each with its stand-in.
    known: Vec<(Regex, &'static str)>,
    shapes: Vec<(Regex, &'static str)>,
}

impl Redactor {
    pub fn new(root: &Sysroot) -> Self {
        let variable = |name: &&str| std::env::var(name).ok();
        let own_id = rustix::process::getuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let account = accounts
            .lines()
            .map(|row| row.split(':').collect::<Vec<_>>())
            .find(|row| row.get(2) == Some(&own_id.as_str()));
        let home = std::env::home_dir().filter(|home| home.parent().is_some());
        let users = (["USER", "LOGNAME", "USERNAME", "SUDO_USER", "DOAS_USER"].iter().filter_map(variable))
            .chain(account.map(|row| row[0].to_owned()))
            .chain(home.iter().filter_map(|home| Some(home.file_name()?.to_str()?.to_owned())));
        let hosts = (["HOSTNAME", "HOST"].iter().filter_map(variable))
            .chain(["/etc/hostname", "/proc/sys/kernel/hostname"].iter().filter_map(|file| root.read(file)))
            .chain([rustix::system::uname().nodename().to_string_lossy().into_owned()])
            .flat_map(|name| [name.split('.').next().unwrap_or_default().to_owned(), name]);
        let secrets = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
        let secrets =
            secrets.filter(|(name, value)| is_secret(name, value) && value.len() >= 6).map(|(_, value)| value);

        let mut known: Vec<_> = (users.map(|name| (name, "<user>")).chain(hosts.map(|name| (name, "<host>"))))
            .filter(|(name, _)| name.len() > 1 && !GENERIC.contains(&name.to_lowercase().as_str()))
            .chain(secrets.map(|value| (value, "<token>")))
            .chain(home.iter().map(|home| (home.to_string_lossy().into_owned(), "~")))
            .collect();
        known.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        let pattern = |text: &str| match (regex::escape(text), text.len()) {
            // A short name would also be found inside ordinary words.
            (escaped, ..5) => format!(r"(?i)(?<before>^|[^a-z0-9]){escaped}(?<after>$|[^a-z0-9])"),
            (escaped, _) => format!("(?i){escaped}"),
        };
        Self {
            known: known
                .iter()
                .filter_map(|(text, stand_in)| Some((Regex::new(&pattern(text)).ok()?, *stand_in)))
                .collect(),
            shapes: SHAPES
                .map(|(shape, stand_in)| (Regex::new(&format!("(?i){shape}")).expect("SHAPES are valid"), stand_in))
                .into(),
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (pattern, stand_in) in &self.known {
            let replace = |found: &Captures| {
                let [before, after] = ["before", "after"].map(|name| found.name(name).map_or("", |edge| edge.as_str()));
                format!("{before}{stand_in}{after}")
            };
            // Twice, as two short names may share the character between them.
            text = pattern.replace_all(&pattern.replace_all(&text, replace), replace).into_owned();
        }
        self.shapes.iter().fold(text, |text, (shape, stand_in)| shape.replace_all(&text, *stand_in).into_owned())
    }
}
