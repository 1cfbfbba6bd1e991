//! One setting of a server, be it a flag, a variable or a key of `config.ini`, and what gfxup may do with it.

use std::path::Path;

use super::help::Help;
use crate::fetch::Url;
use crate::manifests::flags::{FLAGS, Flag, Role};
use crate::manifests::name_matches;
use crate::text;

const TRUE: [&str; 4] = ["on", "enabled", "true", "1"];
const FALSE: [&str; 4] = ["off", "disabled", "false", "0"];
/// What a word is called that belongs to no flag.
const STRAY: &str = "(a word that is no flag)";
/// What a setting is called whose name may hold a secret.
const MISTYPED: &str = "(a mistyped setting)";

/// A later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    SystemFile,
    UserFile,
    Variable,
    Flag,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub source: Source,
    /// As it was spelt. It ends in `=` if the value was attached to a flag, which llama.cpp does not accept.
    pub name: String,
    pub values: Vec<String>,
    flag: Option<Flag>,
}

/// Splits a command line's words into settings.
pub fn flags(words: &[String]) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        let mut setting = match word.split_once('=') {
            _ if !looks_like_flag(word) => Setting::new(Source::Flag, STRAY, vec![word.clone()]),
            Some((name, value)) => Setting::new(Source::Flag, &format!("{name}="), vec![value.into()]),
            None => Setting::new(Source::Flag, word, Vec::new()),
        };
        while let Some(value) = words.next_if(|next| setting.takes(next)) {
            setting.values.push(value.clone());
        }
        settings.push(setting);
    }
    settings
}

pub fn variable((name, value): (&String, &String)) -> Setting {
    Setting::new(Source::Variable, name, vec![value.clone()])
}

/// Whether a variable of this name belongs with a command line.
pub fn is_stored_variable(name: &str) -> bool {
    let variables = &FLAGS.variables;
    variables.stored.iter().any(|start| name.starts_with(start))
        && !variables.internal.iter().any(|pattern| name_matches(pattern, name))
}

impl Setting {
    pub fn new(source: Source, name: &str, values: Vec<String>) -> Self {
        let flag = spellings(source, name).iter().find_map(|spelling| Flag::named(spelling));
        let name = if flag.is_some() || name == STRAY { name.into() } else { quotable(source, name) };
        Self { source, name, values, flag }
    }

    /// Whether it sets the flag that has `name` among its spellings.
    pub fn is(&self, name: &str) -> bool {
        self.flag.is_some_and(|flag| flag.is(name))
    }

    /// Whether both set one flag, as `-c`, `--ctx-size` and `LLAMA_ARG_CTX_SIZE` do.
    pub fn sets_same_as(&self, other: &Self) -> bool {
        match (self.flag, other.flag) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => spellings(self.source, &self.name) == spellings(other.source, &other.name),
        }
    }

    pub fn is_any(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.is(name))
    }

    pub fn role(&self) -> Option<Role> {
        self.flag.map(|flag| flag.role)
    }

    pub fn value(&self) -> Option<&str> {
        self.values.first().map(String::as_str)
    }

    /// Whether a switch is turned on by it.
    pub fn is_on(&self) -> bool {
        let is_negative = self.name.trim_start_matches('-').starts_with("no-") || self.name.contains("_NO_");
        !is_negative && self.value().is_none_or(|value| TRUE.contains(&value))
    }

    /// The words of a flag.
    pub fn words(&self) -> Vec<String> {
        match self.name.ends_with('=') {
            true => vec![format!("{}{}", self.name, self.values.concat())],
            false => std::iter::once(&self.name).chain(&self.values).cloned().collect(),
        }
    }

    /// The words of the flag that a listed key of a file stands for. A switch that is off has none.
    pub fn as_flag(&self) -> Vec<String> {
        let Some(flag) = self.flag else { return Vec::new() };
        let own = spellings(self.source, &self.name).into_iter().find(|name| name.starts_with('-') && flag.is(name));
        let name = own.unwrap_or(flag.spelling().into());
        match flag.value_count() {
            0 => Vec::from_iter(self.value().is_none_or(|value| TRUE.contains(&value)).then_some(name)),
            _ => [name].into_iter().chain(self.values.clone()).collect(),
        }
    }

    /// The variable that stands for this flag.
    pub fn variable(&self) -> Option<&'static str> {
        self.flag?.variable()
    }

    /// Whether a build's `--help` lists it.
    pub fn is_known_to(&self, help: &Help) -> bool {
        !self.name.ends_with('=') && spellings(self.source, &self.name).iter().any(|spelling| help.lists(spelling))
    }

    /// The form in which it may be written down, or `None` if only its name may be. Paths start from `folder`.
    pub fn storable(&self, folder: &Path) -> Option<Self> {
        let is_harmless = |value: &String| is_number_or_truth(value) || folder.join(value).exists();
        let is_kept = match self.role() {
            _ if self.values.iter().any(|value| holds_secret_setting(value)) => false,
            Some(role) => role != Role::Withheld,
            None if self.is_listed_variable() => true,
            None if self.is_mistyped() => false,
            None => {
                self.values.is_empty()
                    || (!has_word(&self.name, &FLAGS.names.secret) && self.values.iter().all(is_harmless))
            }
        };
        is_kept.then(|| Self { values: self.values.iter().map(|value| without_login(value)).collect(), ..self.clone() })
    }

    /// Whether a storable setting may be given to a trial of the build with this `help`.
    pub fn reaches_trial(&self, help: &Help) -> bool {
        match self.role() {
            Some(role) => matches!(role, Role::Work | Role::Placement),
            None if self.is_listed_variable() => true,
            None => {
                let may_be_output = has_word(&self.name, &FLAGS.names.output)
                    && !self.values.iter().all(|value| is_number_or_truth(value));
                let is_servers = spellings(self.source, &self.name).iter().any(|name| help.is_servers_own(name));
                !may_be_output && !is_servers
            }
        }
    }

    pub fn is_mistyped(&self) -> bool {
        [STRAY, MISTYPED].contains(&self.name.as_str())
    }

    fn takes(&self, word: &str) -> bool {
        let is_listed = || Self::new(Source::Flag, word, Vec::new()).flag.is_some();
        match self.flag {
            _ if self.name.ends_with('=') => false,
            Some(flag) if self.values.len() >= flag.value_count() => false,
            // On older builds `-fa` took no value.
            Some(flag) => flag.role == Role::Withheld || !is_listed(),
            // A secret may start with a dash.
            None if self.values.is_empty() && has_word(&self.name, &FLAGS.names.secret) => {
                let is_long_flag = word.starts_with("--") && word.bytes().all(|c| c == b'-' || c.is_ascii_lowercase());
                !is_long_flag && !is_listed()
            }
            None => !looks_like_flag(word),
        }
    }

    fn is_listed_variable(&self) -> bool {
        self.source == Source::Variable && FLAGS.variables.work.iter().any(|pattern| name_matches(pattern, &self.name))
    }
}

/// The names under which `--help` may list a setting.
fn spellings(source: Source, name: &str) -> Vec<String> {
    let name = name.trim_end_matches('=');
    let positive = name.replacen("LLAMA_ARG_NO_", "LLAMA_ARG_", 1);
    match source {
        Source::Flag if name.starts_with("--") => vec![name.replace('_', "-")],
        Source::Flag => vec![name.into()],
        Source::Variable => vec![name.into(), positive],
        Source::SystemFile | Source::UserFile => vec![format!("--{name}"), format!("-{name}"), name.into(), positive],
    }
}

fn looks_like_flag(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    name.starts_with('-')
        && name.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A list of numbers counts too. A long run of digits is more likely a key.
fn is_number_or_truth(value: &str) -> bool {
    let is_number = |item: &str| item.len() <= 12 && item.parse::<f64>().is_ok_and(f64::is_finite);
    let word = value.to_lowercase();
    value.is_empty() || value.split(',').all(is_number) || [TRUE, FALSE].concat().contains(&word.as_str())
}

/// An address loses its login and its query. Any other value stays as it is.
fn without_login(value: &str) -> String {
    let value = text::without_logins(value);
    let Some(mut url) = Url::parse(&value).ok().filter(|url| url.has_host() && value.contains("://")) else {
        return value;
    };
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

/// Whether a value holds a setting for a secret, as it does after a slip such as `--alias --api-key=X`.
fn holds_secret_setting(value: &str) -> bool {
    let mut names = value.split_whitespace().flat_map(|word| word.split(['=', ':']).next());
    names.any(|name| {
        let source = if name.starts_with('-') { Source::Flag } else { Source::Variable };
        let is_new_secret = looks_like_flag(name) && has_word(name, &FLAGS.names.secret);
        is_new_secret || Setting::new(source, name, Vec::new()).role() == Some(Role::Withheld)
    })
}

/// Names are stored and quoted, so an unlisted one is kept only if no mistyped value can have run into it.
fn quotable(source: Source, name: &str) -> String {
    let bare = name.strip_suffix('=').unwrap_or(name).trim_start_matches('-').replace('_', "-");
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_variable = name.starts_with("LLAMA_") && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let runs_on = Flag::withheld_spellings().any(|flag| bare.starts_with(flag.trim_start_matches('-')));
    match source {
        Source::Variable => name.into(),
        Source::SystemFile | Source::UserFile if is_variable => name.into(),
        _ if name.len() <= 4 || (bare.chars().all(is_plain) && !runs_on) => name.into(),
        _ => MISTYPED.into(),
    }
}

fn has_word(name: &str, words: &[String]) -> bool {
    let name = name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Vec<Setting> {
        flags(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn each_flag_gets_its_own_values() {
        let split = |line| crate::text::join(parsed(line).iter().map(|setting| setting.words().join(" ")), "|");
        assert_eq!(split("-n -1 --jinja --flash-attn -ctk f16"), "-n -1|--jinja|--flash-attn|-ctk f16");
        assert_eq!(split("--new -2 3 --newer --ctx_size=8"), "--new -2 3|--newer|--ctx_size=8");
        assert_eq!(
            split("--api-key -c --new-secret -x9 --new-pin --other"),
            "--api-key -c|--new-secret -x9|--new-pin|--other"
        );
    }

    #[test]
    fn an_unlisted_flag_reaches_a_trial_only_if_it_can_do_no_harm() {
        let help =
            Help::parse("----- common params -----\n--tile N\n----- example-specific params -----\n--share\n-a A");
        let passed = parsed("--tile 4 --share -a mine --dump-to / --dump-level 2 --agent --port 1 --no-mmap");
        let passed: Vec<_> = passed.iter().filter(|flag| flag.reaches_trial(&help)).map(|flag| &flag.name).collect();
        assert_eq!(passed, ["--tile", "-a", "--dump-level", "--no-mmap"]);
    }
}
