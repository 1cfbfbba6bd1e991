//! `manifests/flags.toml`.

use serde::Deserialize;

super::embed!(FLAGS: Flags = "flags.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flags {
    work: Vec<String>,
    placement: Vec<String>,
    serving: Vec<String>,
    withheld: Vec<String>,
    exits: Vec<String>,
    pub remote_models: Vec<String>,
    pub downloads: Vec<String>,
    pub files: Vec<String>,
    pub grammars: Vec<String>,
    pub outranked: Vec<String>,
    pub preset_keys: Vec<String>,
    pub variables: Variables,
    pub names: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variables {
    pub stored: Vec<String>,
    pub work: Vec<String>,
    pub host_software: Vec<String>,
    pub internal: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Names {
    pub secret: Vec<String>,
    pub output: Vec<String>,
}

/// The list that a flag is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Work,
    Placement,
    Serving,
    Withheld,
    Exits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub role: Role,
    entry: &'static str,
}

impl Flag {
    /// Finds a flag by any of its spellings, or by its variable.
    pub fn named(name: &str) -> Option<Self> {
        let Flags { work, placement, serving, withheld, exits, .. } = &*FLAGS;
        let lists = [
            (Role::Work, work),
            (Role::Placement, placement),
            (Role::Serving, serving),
            (Role::Withheld, withheld),
            (Role::Exits, exits),
        ];
        let mut flags = lists.into_iter().flat_map(|(role, list)| list.iter().map(move |entry| Self { role, entry }));
        flags.find(|flag| flag.is(name))
    }

    /// Every spelling of the flags whose values may be secrets.
    pub fn withheld_spellings() -> impl Iterator<Item = &'static str> {
        FLAGS.withheld.iter().flat_map(|entry| entry.split(' ')).filter(|word| word.starts_with('-'))
    }

    pub fn is(self, name: &str) -> bool {
        name != "_" && self.entry.split(' ').any(|word| word == name)
    }

    pub fn spelling(self) -> &'static str {
        self.entry.split(' ').next().unwrap_or_default()
    }

    pub fn variable(self) -> Option<&'static str> {
        self.entry.split(' ').find(|word| word.starts_with(|c: char| c.is_ascii_uppercase()))
    }

    pub fn value_count(self) -> usize {
        self.entry.split(' ').filter(|word| *word == "_").count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_lists_name_only_flags_that_are_listed() {
        for list in [&FLAGS.remote_models, &FLAGS.downloads, &FLAGS.files, &FLAGS.grammars, &FLAGS.outranked] {
            assert_eq!(list.iter().find(|name| Flag::named(name).is_none()), None);
        }
    }
}
