//! Groups the commands in `--help`, and gives each an example.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue};
use clap::{Command, CommandFactory};

use super::Cli;
use crate::llama::{self, Setting, Source};

/// Each example starts with the command that it is for, and a group's first stands for the group.
const GROUPS: [(&str, &[&str]); 4] = [
    (
        "Everyday",
        &[
            "install",
            "service add chat -- -hf ORG/MODEL",
            "status",
            "update",
            "history --limit 5",
            "pin b10069",
            "workload list",
            "list",
        ],
    ),
    (
        "When something is wrong",
        &[
            "doctor",
            "rollback",
            "use b10069",
            "explain server.log",
            "run llama-server -m model.gguf",
            "verify --model model.gguf -- -c 8192",
            "bisect --good b10001 --bad b10032",
            "detect",
        ],
    ),
    (
        "Fleets and publishers",
        &["lock --gfx gfx1100,gfx1201", "mirror /srv/mirror --gfx gfx120X", "pack build.tar.zst"],
    ),
    (
        "Tuning and upkeep",
        &[
            "tune chat",
            "bench b10050 b10069",
            "releases --limit 5",
            "profile list",
            "rocm list",
            "env --format systemd",
            "prune --keep 1",
            "self update",
            "completions bash",
        ],
    ),
];

/// Words that other tools have taught people, and the command that does that here.
const MEANT: [(&str, &str); 5] = [
    ("uninstall", "self uninstall"),
    ("remove", "self uninstall"),
    ("upgrade", "update"),
    ("unpin", "pin --off"),
    ("serve", "service add"),
];

pub fn command() -> Command {
    let mut command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut listing = String::new();
    for (group, examples) in GROUPS {
        listing += &format!("{heading}{group}:{heading:#}\n");
        for example in examples {
            let name = name_in(example);
            let about = command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default();
            let about = textwrap::wrap(&about.to_string(), 64).join(&format!("\n{:15}", ""));
            listing += &format!("  {literal}{name:<13}{literal:#}{about}\n");
            command = command
                .mut_subcommand(name, |own| own.after_help(format!("{heading}Example:{heading:#} gfxup {example}")));
        }
        listing += &format!("  Example: gfxup {}\n\n", examples[0]);
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{listing}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    command.help_template(StyledStr::from(template))
}

/// Has the error for an unknown command name the one that was meant.
pub fn suggest(error: &mut clap::Error) {
    let typed = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
    let is_first_word = std::env::args_os().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-")).as_deref()
        == typed.as_deref().map(AsRef::as_ref);
    if let Some((_, meant)) = MEANT.iter().find(|(word, _)| is_first_word && Some(*word) == typed.as_deref()) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![format!("that is `gfxup {meant}`").into()]));
    }
}

/// The command as it should have been typed, if llama-server's flags stand among gfxup's with no `--` before them.
pub fn with_forgotten_dashes(words: &[String]) -> Option<Vec<String>> {
    let mut command = Cli::command();
    command.build();
    let mut current = &command;
    for (place, word) in words.iter().enumerate().skip(1) {
        let is_own = |arg: &clap::Arg| {
            arg.get_long().is_some_and(|long| word.split('=').next() == Some(&format!("--{long}")))
                || arg.get_short().is_some_and(|short| *word == format!("-{short}"))
        };
        let takes_line = current.get_arguments().any(|arg| arg.is_last_set() && arg.get_id() == "arguments");
        let is_servers = word.ends_with(llama::SERVER) || Setting::new(Source::Flag, word, Vec::new()).role().is_some();
        if let Some(inner) = current.find_subcommand(word) {
            current = inner;
        } else if word == "--" {
            return None;
        } else if takes_line && is_servers && !current.get_arguments().any(is_own) {
            return Some([&["gfxup".into()], &words[1..place], &["--".into()], &words[place..]].concat());
        }
    }
    None
}

fn name_in(example: &str) -> &str {
    example.split(' ').next().unwrap_or(example)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgotten_dashes_go_before_the_servers_first_word() {
        let corrected = |typed: &str| {
            with_forgotten_dashes(&Vec::from_iter(typed.split(' ').map(String::from))).map(|words| words.join(" "))
        };
        assert_eq!(corrected("x service add chat --now -hf a/b").unwrap(), "gfxup service add chat --now -- -hf a/b");
        assert_eq!(
            corrected("x -v workload add a llama-server -m b").unwrap(),
            "gfxup -v workload add a -- llama-server -m b"
        );
        assert_eq!(
            [corrected("x service add -h"), corrected("x service add a -- -m b"), corrected("x list -m")],
            [None, None, None]
        );
    }

    #[test]
    fn every_command_is_in_one_group_with_an_example_that_parses() {
        let examples = || GROUPS.iter().flat_map(|(_, examples)| examples.iter().copied());
        let mut grouped: Vec<_> = examples().map(name_in).collect();
        let plain = Cli::command();
        let mut all: Vec<_> = plain.get_subcommands().map(Command::get_name).collect();
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
        for example in examples() {
            assert!(
                command().try_get_matches_from(["gfxup"].into_iter().chain(example.split(' '))).is_ok(),
                "{example}"
            );
        }
    }
}
